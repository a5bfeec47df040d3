"""Make a dataset ready: decoded once into a memory-mapped cache or, if it is large, streamed.

ICC profiles are not applied, because timm, torchvision and transformers train without them.
"""

import errno
import hashlib
import json
import shutil
from contextlib import nullcontext, suppress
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
from zoo.data.deep_files import is_deep
from zoo.data.depth import describe, shared_ranges
from zoo.data.reading import Reader, Survey, report_unreadable
from zoo.data.stamps import PREFIX, Stamps
from zoo.data.streamed import StreamedImages

FORMAT = 3
MOST_BYTES = 2**31
MOST_FILES = 50_000
"""Past either, decoding everything first would hold up the first batch for a minute or more."""
SAMPLED_FOR_DEPTH = 256


@dataclass(frozen=True)
class Decoded:
    """A dataset that is ready to use."""

    collection: Collection
    pixels: np.ndarray | StreamedImages
    """(N, size, size, 3) uint8, mapped from the cache or read from the files."""
    checksum: str
    """Of the pixels, or of the stamps."""
    crop: float | None
    pixel_ranges: dict[str, Range]
    """At which its images of over 8 bits were read. A model that learns from it records them."""
    stamps: Stamps | None = None
    """If it is streamed."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pixels and labels."""
        data = self.collection
        columns = {**data.labels, **data.tags, "reserved": data.reserved}
        classes = {head: list(names) for head, names in data.classes.items()}
        if self.stamps:
            hashed = {name: _hash_column(column) for name, column in columns.items()}
            return f"{PREFIX}{self.checksum}-{digest(hashed, classes)}"
        listed = {name: np.asarray(column).tolist() for name, column in columns.items()}
        return digest(self.checksum, self.pixels.shape[1], listed, classes)

    def repairs(self, fingerprint: str) -> bool:
        """Whether it is the data of that fingerprint, but for files that were unreadable."""
        checksum = fingerprint.removeprefix(PREFIX).partition("-")[0]
        if not self.stamps or replace(self, checksum=checksum).fingerprint != fingerprint:
            return False
        return self.stamps.are_repairs_of(checksum)


def _hash_column(column: np.ndarray | None) -> str | None:
    if column is None:
        return None
    values = np.asarray(column)
    values = np.ascontiguousarray(values, {"O": str, "i": np.int64}.get(values.dtype.kind))
    return hashlib.sha256(values.view(np.uint8).data).hexdigest()


def is_large(collection: Collection, size: int) -> bool:
    """Whether it has too many images to decode before the first is needed."""
    has_many_files = collection.stamps is not None and len(collection) > MOST_FILES
    return has_many_files or len(collection) * size * size * 3 > MOST_BYTES


def decode(
    dataset: Dataset,
    collection: Collection | None = None,
    skip: str = "set data.skip_unreadable=true",
    resize: Resize | None = None,
    *,
    for_training: bool = False,
    streamed: bool | None = None,
) -> Decoded:
    """The dataset's images, or those of a part of it.

    `skip` tells the user how to leave out unreadable images. `resize` replaces the dataset's own.
    Under the dataset's own, or `for_training`, the training images set the range of deep images,
    unless one is stated.

    Unless `streamed` says otherwise, they are cached if that fits and pays: if they are few, or
    if, `for_training`, all are about to be read many times.
    """
    if collection is None:
        collection = dataset.load()
        if collection.left_out:
            note(f"Leaving out {'; '.join(collection.left_out)}")
    sets_range, resize = for_training or resize is None, resize or own_resize(dataset)
    surveyed = _may_train(collection) if sets_range and not resize.pixel_ranges else np.arange(0)
    if streamed is None and is_large(collection, resize.size):
        needed = len(collection) * resize.size**2 * 3
        streamed = not for_training or needed > shutil.disk_usage(cache_folder()).free / 2
    if not streamed:
        try:
            return _cached(dataset, collection, skip, resize, surveyed)
        except _NoRoomError:
            if streamed is not None or for_training:  # Checkpoints would find no room either.
                raise
    return _streamed(dataset, collection, skip, resize, surveyed)


class _NoRoomError(OSError):
    """The decoded images would not fit on the cache's disk."""


def _cached(
    dataset: Dataset, collection: Collection, skip: str, resize: Resize, surveyed: np.ndarray
) -> Decoded:
    folder = _folder(dataset, fingerprint(collection), len(collection), resize, surveyed)
    record = _record(folder, collection, resize, surveyed, keep=True)
    collection, ranges = _as_recorded(dataset, collection, record, skip, len(surveyed) > 0)
    shape = (len(collection), resize.size, resize.size, 3)
    pixels = np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape)
    return Decoded(collection, pixels, record["sha256"], resize.crop, ranges)


def _streamed(
    dataset: Dataset, collection: Collection, skip: str, resize: Resize, surveyed: np.ndarray
) -> Decoded:
    """Leaving images out, and finding the range of deep ones, take one pass, which is recorded."""

    def stamped() -> tuple[Reader, Stamps]:
        content = None if collection.stamps else fingerprint(collection)
        reader = Reader(collection, resize)
        return reader, Stamps(reader, [content, astuple(resize)], skip)

    reader, stamps = stamped()
    if dataset.skip_unreadable or _has_deep(collection, surveyed):
        folder = _folder(dataset, PREFIX + stamps.checksum, len(collection), resize, surveyed)
        record = _record(folder, collection, resize, surveyed, keep=False)
        collection, ranges = _as_recorded(dataset, collection, record, skip, len(surveyed) > 0)
        resize = replace(resize, pixel_ranges=ranges)
        reader, stamps = stamped()
    pixels, ranges = StreamedImages(reader, stamps.refuse), dict(resize.pixel_ranges)
    return Decoded(collection, pixels, stamps.checksum, resize.crop, ranges, stamps)


def _has_deep(collection: Collection, places: np.ndarray) -> bool:
    for place in np.random.default_rng(0).permutation(places)[:SAMPLED_FOR_DEPTH].tolist():
        with suppress(Exception):  # Decoding names the file.
            if is_deep(collection.read(place)):
                return True
    return False


def _folder(
    dataset: Dataset, content: str, count: int, resize: Resize, surveyed: np.ndarray
) -> Path:
    code = code_version(type(dataset)), PIL.__version__
    key = digest(FORMAT, content, count, astuple(resize), _hash_column(surveyed), code)
    return cache_folder("images", key)


def _record(
    folder: Path, collection: Collection, resize: Resize, surveyed: np.ndarray, *, keep: bool
) -> dict[str, Any]:
    """What a pass over the images found. With `keep`, their pixels lie beside it."""
    reader = Reader(collection, resize)
    with locked(folder, "decoding these images"):
        record = _read_record(folder, len(collection), resize.size, keep=keep)
        # A failure may have passed, as a lack of memory or of permission does: try those again.
        if record is None or any(reader.read([int(place)]) for place in record["unreadable"]):
            record = _write_record(folder, collection, resize, surveyed.tolist(), keep=keep)
    return record


def _as_recorded(
    dataset: Dataset, collection: Collection, record: dict[str, Any], skip: str, surveyed: bool
) -> tuple[Collection, dict[str, Range]]:
    """The readable images and the ranges of deep ones, of which it tells the user."""
    ranges = {kind: (black, white) for kind, (black, white) in record["pixel_ranges"].items()}
    for kind, found in ranges.items():
        if surveyed and (assumption := describe(kind, found)):
            note(assumption)
    unreadable = {int(place): why for place, why in record["unreadable"].items()}
    may_skip = dataset.skip_unreadable and len(unreadable) < len(collection)
    report_unreadable(collection, unreadable, None if may_skip else skip)
    if unreadable:
        collection = only(collection, np.delete(np.arange(len(collection)), list(unreadable)))
    return collection, ranges


def own_resize(dataset: Dataset) -> Resize:
    """The one that its options ask for."""
    ranges = stated_ranges(dataset.pixel_range)
    return Resize(dataset.size, dataset.size, dataset.crop, pixel_ranges=ranges)


def _may_train(collection: Collection) -> np.ndarray:
    """The positions of all images but a published test part, and those that are already shifted."""
    kept = collection.tags.get("part", np.full(len(collection), "train")) != "test"
    if collection.reserved is not None:
        kept &= ~collection.reserved
    return np.flatnonzero(kept if kept.any() else ~kept)


def _read_record(folder: Path, count: int, size: int, *, keep: bool) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = json.loads((folder / "record.json").read_bytes())
        expected = (count - len(record["unreadable"])) * size * size * 3
        if not keep:
            return record
        with (folder / "pixels.u8").open("rb") as file:
            is_whole = hashlib.file_digest(file, "sha256").hexdigest() == record["sha256"]
            return record if is_whole and file.tell() == expected else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _write_record(
    folder: Path, collection: Collection, resize: Resize, surveyed: list[int], *, keep: bool
) -> dict[str, Any]:
    """Decode the images. If deep ones are to be surveyed, a first pass finds their range."""
    reader = (Survey if surveyed else Reader)(collection, resize)
    checksum = _decode_all(folder, reader, keep=keep)
    if isinstance(reader, Survey) and reader.deep:
        measured = (reader.deep[place] for place in surveyed if place in reader.deep)
        ranges = shared_ranges((kind, extremes) for kind, extremes in measured if extremes)
        reader = Reader(collection, replace(resize, pixel_ranges=ranges))
        checksum = _decode_all(folder, reader, keep=keep)
    record = {
        "sha256": checksum,
        "unreadable": reader.unreadable,
        "pixel_ranges": reader.resize.pixel_ranges,
    }
    write(folder / "record.json", json.dumps(record))
    return record


def _decode_all(folder: Path, reader: Reader, *, keep: bool) -> str:
    """With `keep`, write the pixels, and return their hash."""
    count, content = len(reader.collection), hashlib.sha256()
    needed, free = count * reader.resize.size**2 * 3, shutil.disk_usage(folder).free
    if keep and needed > free:
        raise _NoRoomError(
            errno.ENOSPC,
            f"The decoded images need {decimal(needed)}, and the disk of {folder} has "
            f"{decimal(free)} free. Run `zoo cache --clear`, or set ZOO_CACHE to another disk",
        )
    # Plain writes: on a full disk, writing through a mapping would kill the process.
    with (
        Task(f"{'Decoding' if keep else 'Checking'} {count:,} images", count) as task,
        replacing(folder / "pixels.u8") if keep else nullcontext() as file,
    ):
        for _, pixels in reader:
            if file:
                file.write(pixels.data)
                content.update(pixels.data)
            task.advance()
    return content.hexdigest()


def fingerprint(collection: Collection) -> str:
    """What stands for the images' content."""
    return collection.fingerprint() if callable(collection.fingerprint) else collection.fingerprint


def only(collection: Collection, kept: np.ndarray) -> Collection:
    """The images at these positions."""
    checksums, stamps, arrays = collection.checksums, collection.stamps, collection.arrays

    def content() -> str:
        if checksums:  # The other files need not be read.
            return digest(list(checksums(kept)))
        return digest(fingerprint(collection), kept.tolist())

    return replace(
        collection,
        fingerprint=content,
        read=lambda place: collection.read(int(kept[place])),
        labels={head: column[kept] for head, column in collection.labels.items()},
        tags={name: column[kept] for name, column in collection.tags.items()},
        files=[collection.files[place] for place in kept.tolist()] if collection.files else None,
        checksums=(lambda places: checksums(kept[places])) if checksums else None,
        stamps=(lambda places: stamps(kept[places])) if stamps else None,
        arrays=(lambda places: arrays(kept[places])) if arrays else None,
        reserved=None if collection.reserved is None else collection.reserved[kept],
    )


def has_labels(collection: Collection) -> bool:
    """Whether its images have classes."""
    return list(collection.classes["class"]) != [""]
