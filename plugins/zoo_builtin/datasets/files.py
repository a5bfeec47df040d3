"""List and read files in a folder or a zip archive, in the same way."""

import hashlib
import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

from PIL import Image

from zoo import ZooError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
LARGEST_IMAGE_BYTES = 256 * 2**20


class Files:
    """Everything below a root, by `/`-separated name. Archives are never unpacked to disk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._archive: ZipFile | None = None
        if not root.exists():
            raise ZooError(f"{root} does not exist. Give a folder or a zip file.")
        if not root.is_dir():
            try:
                self._archive = ZipFile(root)
            except (BadZipFile, OSError) as error:
                raise ZooError(f"{root} is no folder and no complete zip file: {error}") from error

    @cached_property
    def names(self) -> list[str]:
        """Every file but for clutter, sorted."""
        names = self._archive.namelist() if self._archive else _walk(self.root)
        return sorted(name for name in names if not (name.endswith("/") or _is_clutter(name)))

    def images(self) -> list[str]:
        """The names of the image files."""
        return [name for name in self.names if name.lower().endswith(IMAGE_SUFFIXES)]

    def open(self, name: str) -> IO[bytes]:
        """One file, for reading."""
        return self._archive.open(name) if self._archive else (self.root / name).open("rb")

    def image(self, name: str) -> Image.Image:
        """One image, not yet decoded."""
        with self.open(name) as file:
            content = file.read(LARGEST_IMAGE_BYTES + 1)
        if len(content) > LARGEST_IMAGE_BYTES:
            raise ZooError(f"larger than {LARGEST_IMAGE_BYTES >> 20} MiB")
        return Image.open(BytesIO(content))

    def fingerprint(self, names: Sequence[str]) -> str:
        """A hash of these files' sizes and checksums: the same for an archive and its copy."""
        content = hashlib.sha256()
        with ThreadPoolExecutor(8) as pool:
            batches = (names[first : first + 256] for first in range(0, len(names), 256))
            for sums in pool.map(lambda batch: [self._checksum(name) for name in batch], batches):
                content.update(repr(sums).encode())
        return content.hexdigest()

    def _checksum(self, name: str) -> tuple[int, int]:
        if self._archive:
            info = self._archive.getinfo(name)
            return info.file_size, info.CRC
        size = checksum = 0
        try:
            with self.open(name) as file:
                while block := file.read(2**20):
                    size, checksum = size + len(block), zlib.crc32(block, checksum)
        except OSError:
            return -1, 0  # Decoding names the file.
        return size, checksum


def _walk(root: Path) -> list[str]:
    names, visited = [], set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:  # A link back to a folder already seen.
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _is_clutter(name))
        prefix = Path(folder).relative_to(root).as_posix()
        names += [name if prefix == "." else f"{prefix}/{name}" for name in files]
    return names


def _is_clutter(name: str) -> bool:
    return any(part == "__MACOSX" or (part[:1] == "." and part != ".") for part in name.split("/"))
