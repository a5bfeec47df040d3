"""Where the cache is, and writing that survives crashes and other processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO
from uuid import uuid4
from zipfile import ZipFile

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


def writable(path: str | Path, *inputs: str | Path | None) -> Path:
    """A path at which a file can be made, and which is none of the inputs."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise ZooError(f"{path} is a folder. Name a file.")
    for given in (Path(one).expanduser() for one in inputs if one):
        if path.exists() and given.exists() and path.samefile(given):
            raise ZooError(f"{path} is an input, which zoo never overwrites. Name another file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ZooError(f"Cannot write to {path}: {error.strerror}.") from error
    return path


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all."""
    draft = path.with_name(f".{uuid4().hex}.draft")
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


def is_whole_zip(path: Path) -> bool:
    """Whether an archive is there and matches its checksums, which numpy and torch may skip."""
    try:
        with ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # Damage shows as almost any error.
        return False


def remove_drafts(folder: Path) -> None:
    """Delete what killed writers left. The caller holds the folder's lock."""
    for draft in folder.glob(f".{'?' * 32}.draft"):
        draft.unlink(missing_ok=True)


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
        remove_drafts(folder)
        yield
    finally:
        lock.release()
