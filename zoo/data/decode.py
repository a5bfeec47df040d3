"""Decode a dataset once, in parallel, into a memory-mapped cache."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from warnings import filterwarnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from zoo.contracts.dataset import Collection, Dataset
from zoo.errors import ZooError
from zoo.files import cache_folder, locked, replacing, write
from zoo.identity import code_version, digest
from zoo.progress import Task, note

FORMAT = 1
MOST_PIXELS = 120 * 10**6
_CHUNK = 32

# `as_shown` has a limit of its own, and names the file.
filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Decoded:
    """A dataset that is ready to use."""

    collection: Collection
    pixels: np.ndarray
    """(N, size, size, 3) uint8, mapped from the cache."""
    fingerprint: str
    """A hash of the pixels and labels."""
    crop: float | None


def as_shown(image: Image.Image, size: int, crop: float | None = None) -> np.ndarray:
    """An image as a viewer shows it (upright, 8-bit RGB, on white), resized to a square."""
    if image.width * image.height > MOST_PIXELS:
        raise ZooError(f"larger than the limit of {MOST_PIXELS // 10**6} megapixels")
    image.draft("RGB", (2 * size, 2 * size))  # Large JPEGs decode at a fraction of the cost.
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    if crop:
        return np.asarray(ImageOps.fit(image, (size, size), bleed=(1 - crop) / 2))
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


class Reader:
    """Decodes a collection on threads. It yields each readable image's position and pixels."""

    def __init__(self, collection: Collection, size: int, crop: float | None) -> None:
        self.collection, self.size, self.crop = collection, size, crop
        self.unreadable: dict[int, str] = {}
        """The reason for each image so far that could not be read."""

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        places, threads = range(len(self.collection)), min(os.cpu_count() or 1, 32)
        with ThreadPoolExecutor(threads) as pool:
            pending = []
            for first in places[::_CHUNK]:
                pending.append(pool.submit(self.read, places[first : first + _CHUNK]))
                if len(pending) > 2 * threads:
                    yield from pending.pop(0).result()
            for future in pending:
                yield from future.result()

    def read(self, places: range) -> list[tuple[int, np.ndarray]]:
        """Those of these images that can be read."""
        images = []
        for place in places:
            try:
                images.append((place, as_shown(self.collection.read(place), self.size, self.crop)))
            except UnidentifiedImageError:
                self.unreadable[place] = "empty, or not an image"
            except Exception as error:  # Each decoder has errors of its own.
                self.unreadable[place] = getattr(error, "strerror", None) or str(error)
        return images


def report_unreadable(data: Collection, reasons: dict[int, str], refusal: str | None) -> None:
    """Name every unreadable image: in an error that ends with `refusal`, or else in a note."""
    names = [
        f"  {data.files[place] if data.files else f'image {place}'}: {reasons[place]}"
        for place in sorted(reasons)
    ]
    if names and refusal:
        advice = f"Repair or remove them, or {refusal}."
        raise ZooError("\n".join([f"{len(names)} images cannot be read:", *names, advice]))
    if names:
        note("\n".join([f"Skipping {len(names)} images that cannot be read:", *names]))


def decode(
    dataset: Dataset,
    collection: Collection | None = None,
    skip: str = "set data.skip_unreadable=true",
) -> Decoded:
    """The dataset's images, or those of a part of it, from the cache if they are there."""
    collection, size = collection or dataset.load(), dataset.size
    content = fingerprint(collection)
    key = digest(FORMAT, content, len(collection), size, dataset.crop, code_version(type(dataset)))
    folder = cache_folder("images", key)
    with locked(folder, "decoding these images"):
        record = _read_record(folder, len(collection), size) or _write_pixels(
            folder, collection, dataset
        )

    unreadable = {int(place): why for place, why in record["unreadable"].items()}
    may_skip = dataset.skip_unreadable and len(unreadable) < len(collection)
    report_unreadable(collection, unreadable, None if may_skip else skip)
    if unreadable:
        collection = only(collection, np.delete(np.arange(len(collection)), list(unreadable)))

    shape = (len(collection), size, size, 3)
    columns = {**collection.labels, **collection.tags, "reserved": collection.reserved}
    listed = {name: np.asarray(column).tolist() for name, column in columns.items()}
    classes = {head: list(names) for head, names in collection.classes.items()}
    return Decoded(
        collection,
        np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape),
        digest(record["sha256"], size, listed, classes),
        dataset.crop,
    )


def _read_record(folder: Path, count: int, size: int) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = json.loads((folder / "record.json").read_bytes())
        expected = (count - len(record["unreadable"])) * size * size * 3
        with (folder / "pixels.u8").open("rb") as file:
            is_whole = hashlib.file_digest(file, "sha256").hexdigest() == record["sha256"]
            return record if is_whole and file.tell() == expected else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _write_pixels(folder: Path, collection: Collection, dataset: Dataset) -> dict[str, Any]:
    size = dataset.size
    needed = len(collection) * size * size * 3
    if needed > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, f"The decoded images need {needed / 1e9:.1f} GB in {folder}")
    reader, content = Reader(collection, size, dataset.crop), hashlib.sha256()
    # Plain writes: on a full disk, writing through a mapping would kill the process.
    with (
        Task(f"Decoding {len(collection):,} images", len(collection)) as task,
        replacing(folder / "pixels.u8") as file,
    ):
        for _, pixels in reader:
            file.write(pixels.data)
            content.update(pixels.data)
            task.advance()
    record = {"sha256": content.hexdigest(), "unreadable": reader.unreadable}
    write(folder / "record.json", json.dumps(record))
    return record


def fingerprint(collection: Collection) -> str:
    """What stands for the images' content."""
    return collection.fingerprint() if callable(collection.fingerprint) else collection.fingerprint


def only(collection: Collection, kept: np.ndarray) -> Collection:
    """The images at these positions."""
    return replace(
        collection,
        fingerprint=lambda: digest(fingerprint(collection), kept.tolist()),
        read=lambda place: collection.read(int(kept[place])),
        labels={head: column[kept] for head, column in collection.labels.items()},
        tags={name: column[kept] for name, column in collection.tags.items()},
        files=[collection.files[place] for place in kept] if collection.files else None,
        reserved=None if collection.reserved is None else collection.reserved[kept],
    )


def has_labels(collection: Collection) -> bool:
    """Whether its images have classes."""
    return list(collection.classes["class"]) != [""]
