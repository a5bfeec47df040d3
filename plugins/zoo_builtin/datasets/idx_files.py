"""Read the IDX files in which MNIST and its relatives come."""

import gzip
import hashlib
import zlib
from math import prod
from pathlib import PurePosixPath
from typing import IO
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from zoo import Collection, ZooError
from zoo_builtin.datasets.files import Files

MAX_BYTES = 2**32
PART_WORDS = {"train": ("train",), "test": ("test", "t10k")}


def read_idx(files: Files, name: str, dimensions: int) -> np.ndarray:
    """A raw or gzipped IDX file of unsigned bytes."""
    where = files.root / name
    try:
        with files.open(name) as raw:
            zipped = raw.read(2) == b"\x1f\x8b"  # Browsers unpack a file and keep its suffix.
            raw.seek(0)
            file: IO[bytes] | gzip.GzipFile = gzip.GzipFile(fileobj=raw) if zipped else raw
            header = file.read(4 + 4 * dimensions)
            if len(header) < 4 + 4 * dimensions:
                raise EOFError("it ends inside its header")
            if header[:4] != bytes([0, 0, 8, dimensions]):
                raise ZooError(f"{where} is not an IDX file of bytes in {dimensions} dimensions.")
            shape = np.frombuffer(header[4:], ">u4").tolist()
            if not 0 < prod(shape) <= MAX_BYTES:
                raise ZooError(f"{where} claims the shape {shape}; it must hold 1 byte to 4 GiB.")
            content = file.read(prod(shape) + 1)
    except (EOFError, OSError, zlib.error, BadZipFile) as error:
        raise ZooError(f"{where} is truncated or damaged ({error}). Get it again.") from error
    if len(content) != prod(shape):
        fault = "is truncated" if len(content) < prod(shape) else "is too long"
        raise ZooError(f"{where} {fault}: its header promises {shape[0]:,} items. Get it again.")
    return np.frombuffer(content, np.uint8).reshape(shape)


def read_set(
    files: Files, prefix: str, *, transposed: bool, classes: str | tuple[str, ...], first: int = 0
) -> Collection:
    """The training and test files whose names begin with `prefix`. Labels count from `first`."""
    images, labels, parts = [], [], []
    for part in PART_WORDS:
        image_file, label_file = (_find(files, prefix, part, k) for k in ("images", "labels"))
        images.append(read_idx(files, image_file, 3))
        labels.append(read_idx(files, label_file, 1))
        if len(images[-1]) != len(labels[-1]):
            raise ZooError(
                f"{image_file} has {len(images[-1]):,} images, but {label_file} has "
                f"{len(labels[-1]):,} labels. They must come from the same set."
            )
        parts += [part] * len(labels[-1])
    label = np.concatenate(labels).astype(np.int64) - first
    if not classes:  # Unnamed: the numbers that occur.
        numbers, label = np.unique(label, return_inverse=True)
        classes = tuple(map(str, numbers))
    if label.min() < 0 or label.max() >= len(classes):
        raise ZooError(
            f"The labels in {files.root} run from {label.min() + first} to {label.max() + first}, "
            f"but its classes from {first} to {len(classes) - 1 + first}."
        )
    train, test = (array.swapaxes(1, 2) if transposed else array for array in images)
    return Collection(
        read=lambda at: Image.fromarray(train[at] if at < len(train) else test[at - len(train)]),
        fingerprint=" ".join(f"{hashlib.sha256(a.data).hexdigest()} {a.shape}" for a in images)
        + str(transposed),
        labels={"class": label},
        classes={"class": list(classes)},
        tags={"part": np.array(parts)},
    )


def _find(files: Files, prefix: str, part: str, kind: str) -> str:
    plain = {name: PurePosixPath(name).name.lower().replace("_", "-") for name in files.names}
    start = prefix.lower().replace("_", "-")
    found = [
        name
        for name, base in plain.items()
        if base.startswith(start) and any(f"{word}-{kind}" in base for word in PART_WORDS[part])
    ]
    # A file beside its own gzipped copy is one file.
    distinct = {plain[name].removesuffix(".gz").replace(".", "-"): name for name in reversed(found)}
    if len(distinct) > 1:
        raise ZooError(
            f"Several files could be the {part} {kind}: {', '.join(found)}. Set data.prefix."
        )
    if not distinct:
        present = ", ".join(name for name in files.names if "idx" in name.lower())[:600] or "none"
        raise ZooError(
            f"{files.root} has no file {prefix}*{part}-{kind}*. Its IDX files: {present}."
        )
    return distinct.popitem()[1]
