"""Where the cache is, users' text, and writing that survives crashes and other processes."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO
from uuid import uuid4
from zipfile import ZipFile

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from zoo.core.errors import ZooError
from zoo.core.progress import note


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


def read_text(path: str | Path) -> str:
    """A user's text file: UTF-16 or UTF-32 by its byte-order mark, UTF-8, or else Windows-1252."""
    from charset_normalizer import from_bytes

    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ZooError(f"Cannot read {path}: {error.strerror}.") from error
    # Judging by a sample of one character, it takes the first encoding that decodes the whole.
    # Left to judge by how natural the text looks, it would misread "25°C".
    found = from_bytes(
        content,
        cp_isolation=["utf_32", "utf_16", "utf_8", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=inf,
        preemptive_behaviour=False,
    ).best()
    if found is None:
        raise ZooError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(found)


def writable(path: str | Path, *inputs: str | Path | None) -> Path:
    """A path that can be written, and which is none of the inputs nor one of their files."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise ZooError(f"{path} is a folder. Name a file.")
    if is_stream(path):
        return path
    given = [Path(one).expanduser() for one in inputs if one]
    if path.exists() and any(_is_input(path, one) for one in given if one.exists()):
        raise ZooError(f"{path} is an input, which zoo never overwrites. Name another file.")
    if given and _is_image(path):  # A table or a link may lead to it, now or on the next run.
        raise ZooError(f"{path} is named as an image, which zoo never overwrites or writes.")
    try:
        folder = Path(os.path.realpath(path)).parent
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ZooError(f"Cannot write to {path}: {error.strerror}.") from error
    return path


def _is_input(path: Path, given: Path) -> bool:
    """Whether it is the given file, or lies in a model's or a run's folder, which is read whole."""
    if path.samefile(given):
        return True
    if path.suffix.lower() == ".zip" and given.suffix.lower() in (".csv", ".tsv", ".txt"):
        return True  # The table may list images in it.
    is_whole = (given / "config.json").exists() or (given / "run.json").exists()
    return is_whole and any(one.samefile(given) for one in (*path.resolve().parents, *path.parents))


def _is_image(path: Path) -> bool:
    from PIL import Image

    kind = Image.registered_extensions().get(path.suffix.lower(), "")
    return Image.MIME.get(kind, "").startswith("image/")


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device. `/dev/stdout` is one even when it leads to a file."""
    is_descriptor = path.as_posix().startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/"))
    return is_descriptor or (path.exists() and not path.is_file())


def draft_in(folder: Path) -> Path:
    """A new hidden name, for a file or folder that is being written."""
    return folder / f".{uuid4().hex}.draft"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Report a write that finds no room by its cause, and by this path, which tells the disk."""
    try:
        yield
    except Exception as error:
        # torch raises an error of its own while it handles the system's. safetensors quotes it.
        codes = [getattr(one, "errno", None) for one in (error, error.__context__)]
        codes += map(int, re.findall(r"\(os error (\d+)\)", str(error)))
        name = getattr(error, "filename", None)
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if code in codes and (name is None or ".draft" in str(name)):
                raise OSError(code, os.strerror(code), str(path)) from error
        raise


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. A link, pipe or device is written through."""
    real = Path(os.path.realpath(path))
    draft = draft_in(real.parent)
    with naming(path):
        if is_stream(path):
            with path.open("ab") as file:
                yield file
            return
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with suppress(OSError):  # There may be no earlier file, or no modes on this disk.
                shutil.copymode(real, draft)
            draft.replace(real)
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
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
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
