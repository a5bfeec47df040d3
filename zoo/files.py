"""Where the cache is, and writing that survives crashes and other processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from zoo.errors import ZooError
from zoo.progress import note


def cache_folder(*parts: str) -> Path:
    """A folder, made if need be, in `ZOO_CACHE` or else in the user's cache directory."""
    root = Path(os.environ.get("ZOO_CACHE") or user_cache_path("shiftzoo")).expanduser()
    folder = root.joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise ZooError(
            f"Cannot use {root} as the cache: {error.strerror}. Set ZOO_CACHE to another folder."
        ) from error
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. The caller holds the folder's lock."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    """Replace a file in one step."""
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def locked(folder: Path, work: str) -> Iterator[None]:
    """Hold a cache entry. The system frees the lock of a process that dies."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        note(f"Waiting for another run, which is {work}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
