"""Decode a dataset once, in parallel, into a memory-mapped cache.

ICC profiles are not applied, because timm, torchvision and transformers train without them.
"""

import errno
import hashlib
import json
import shutil
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from rich.filesize import decimal

from zoo.core.contracts.dataset import Collection, Dataset
from zoo.core.contracts.resize import Range, Resize, stated_ranges
from zoo.core.files import cache_folder, locked, replacing, write
from zoo.core.identity import code_version, digest
from zoo.core.progress import Task, note
from zoo.data.depth import describe, shared_ranges
from zoo.data.reading import Reader, Survey, report_unreadable

FORMAT = 3


@dataclass(frozen=True)
class Decoded:
    """A dataset that is ready to use."""

    collection: Collection
    pixels: np.ndarray
    """(N, size, size, 3) uint8, mapped from the cache."""
    checksum: str
    """Of the pixels."""
    crop: float | None
    pixel_ranges: dict[str, Range]
    """At which its images of over 8 bits were read. A model that learns from it records them."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pixels and labels."""
        data = self.collection
        columns = {**data.labels, **data.tags, "reserved": data.reserved}
        listed = {name: np.asarray(column).tolist() for name, column in columns.items()}
        classes = {head: list(names) for head, names in data.classes.items()}
        return digest(self.checksum, self.pixels.shape[1], listed, classes)


def decode(
    dataset: Dataset,
    collection: Collection | None = None,
    skip: str = "set data.skip_unreadable=true",
    resize: Resize | None = None,
    *,
    for_training: bool = False,
) -> Decoded:
    """The dataset's images, or those of a part of it, from the cache if they are there.

    `skip` tells the user how to leave out unreadable images. `resize` replaces the dataset's own.
    Under the dataset's own, or `for_training`, the training images set the range of deep images,
    unless one is stated.
    """
    if collection is None:
        collection = dataset.load()
        if collection.left_out:
            note(f"Leaving out {'; '.join(collection.left_out)}")
    if resize is None:
        resize, for_training = own_resize(dataset), True
    content, size = fingerprint(collection), resize.size
    surveyed = _may_train(collection) if for_training and not resize.pixel_ranges else []
    code = code_version(type(dataset)), PIL.__version__
    key = digest(FORMAT, content, len(collection), astuple(resize), surveyed, code)
    folder, reader = cache_folder("images", key), Reader(collection, resize)
    with locked(folder, "decoding these images"):
        record = _read_record(folder, len(collection), size)
        # A failure may have passed, as a lack of memory or of permission does: try those again.
        if record is None or any(reader.read([int(place)]) for place in record["unreadable"]):
            record = _write_record(folder, collection, resize, surveyed)

    ranges = {kind: (black, white) for kind, (black, white) in record["pixel_ranges"].items()}
    for kind, found in ranges.items():
        if surveyed and (assumption := describe(kind, found)):
            note(assumption)
    unreadable = {int(place): why for place, why in record["unreadable"].items()}
    may_skip = dataset.skip_unreadable and len(unreadable) < len(collection)
    report_unreadable(collection, unreadable, None if may_skip else skip)
    if unreadable:
        collection = only(collection, np.delete(np.arange(len(collection)), list(unreadable)))

    shape = (len(collection), size, size, 3)
    return Decoded(
        collection,
        np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape),
        record["sha256"],
        resize.crop,
        ranges,
    )


def own_resize(dataset: Dataset) -> Resize:
    """The one that its options ask for."""
    ranges = stated_ranges(dataset.pixel_range)
    return Resize(dataset.size, dataset.size, dataset.crop, pixel_ranges=ranges)


def _may_train(collection: Collection) -> list[int]:
    """The positions of all images but a published test part, and those that are already shifted."""
    kept = collection.tags.get("part", np.full(len(collection), "train")) != "test"
    if collection.reserved is not None:
        kept &= ~collection.reserved
    return np.flatnonzero(kept if kept.any() else ~kept).tolist()


def _read_record(folder: Path, count: int, size: int) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = json.loads((folder / "record.json").read_bytes())
        expected = (count - len(record["unreadable"])) * size * size * 3
        with (folder / "pixels.u8").open("rb") as file:
            is_whole = hashlib.file_digest(file, "sha256").hexdigest() == record["sha256"]
            return record if is_whole and file.tell() == expected else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _write_record(
    folder: Path, collection: Collection, resize: Resize, surveyed: list[int]
) -> dict[str, Any]:
    """Decode the images. If deep ones are to be surveyed, a first pass finds their range."""
    reader = (Survey if surveyed else Reader)(collection, resize)
    checksum = _write_pixels(folder, reader)
    if isinstance(reader, Survey) and reader.deep:
        measured = (reader.deep[place] for place in surveyed if place in reader.deep)
        ranges = shared_ranges((kind, extremes) for kind, extremes in measured if extremes)
        reader = Reader(collection, replace(resize, pixel_ranges=ranges))
        checksum = _write_pixels(folder, reader)
    record = {
        "sha256": checksum,
        "unreadable": reader.unreadable,
        "pixel_ranges": reader.resize.pixel_ranges,
    }
    write(folder / "record.json", json.dumps(record))
    return record


def _write_pixels(folder: Path, reader: Reader) -> str:
    """Returns their hash."""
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
    return content.hexdigest()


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
