"""Decode a dataset once, in parallel, into a memory-mapped cache."""

import errno
import hashlib
import json
import shutil
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from zoo.contracts.dataset import Collection, Dataset
from zoo.contracts.resize import Resize
from zoo.data.reading import Reader, report_unreadable, with_shared_levels
from zoo.data.reading import as_shown as as_shown
from zoo.files import cache_folder, locked, replacing, write
from zoo.identity import code_version, digest
from zoo.progress import Task, note

FORMAT = 2


@dataclass(frozen=True)
class Decoded:
    """A dataset that is ready to use."""

    collection: Collection
    pixels: np.ndarray
    """(N, size, size, 3) uint8, mapped from the cache."""
    fingerprint: str
    """A hash of the pixels and labels."""
    crop: float | None


def decode(
    dataset: Dataset,
    collection: Collection | None = None,
    skip: str = "set data.skip_unreadable=true",
    resize: Resize | None = None,
) -> Decoded:
    """The dataset's images, or those of a part of it, from the cache if they are there.

    `skip` tells the user how to leave out unreadable images. `resize` replaces the dataset's own.
    """
    if collection is None:
        collection = with_shared_levels(dataset.load())
        if collection.left_out:
            note(f"Leaving out {'; '.join(collection.left_out)}")
    resize = resize or Resize(dataset.size, dataset.size, dataset.crop)
    content, size = fingerprint(collection), resize.size
    key = digest(FORMAT, content, len(collection), astuple(resize), code_version(type(dataset)))
    folder, reader = cache_folder("images", key), Reader(collection, resize)
    with locked(folder, "decoding these images"):
        record = _read_record(folder, len(collection), size)
        # A failure may have passed, as a lack of memory or of permission does: try those again.
        if record is None or any(reader.read([int(place)]) for place in record["unreadable"]):
            record = _write_pixels(folder, Reader(collection, resize))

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
        resize.crop,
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


def _write_pixels(folder: Path, reader: Reader) -> dict[str, Any]:
    count, content = len(reader.collection), hashlib.sha256()
    needed, free = count * reader.resize.size**2 * 3, shutil.disk_usage(folder).free
    if needed > free:
        raise OSError(
            errno.ENOSPC,
            f"The decoded images need {decimal(needed)}, and the disk of {folder} has "
            f"{decimal(free)} free. Run `zoo cache --clear`, or set ZOO_CACHE to another disk",
        )
    # Plain writes: on a full disk, writing through a mapping would kill the process.
    with (
        Task(f"Decoding {count:,} images", count) as task,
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
    checksums = collection.checksums
    return replace(
        collection,
        fingerprint=lambda: digest(fingerprint(collection), kept.tolist()),
        read=lambda place: collection.read(int(kept[place])),
        labels={head: column[kept] for head, column in collection.labels.items()},
        tags={name: column[kept] for name, column in collection.tags.items()},
        files=[collection.files[place] for place in kept] if collection.files else None,
        checksums=(lambda: np.asarray(checksums())[kept].tolist()) if checksums else None,
        reserved=None if collection.reserved is None else collection.reserved[kept],
    )


def has_labels(collection: Collection) -> bool:
    """Whether its images have classes."""
    return list(collection.classes["class"]) != [""]
