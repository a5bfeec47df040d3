"""List and read files in a folder or a zip archive, in the same way."""

import hashlib
import os
import zlib
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from typing import IO

from PIL import Image

from zoo import ZooError, open_image
from zoo_builtin.datasets.archive import Archive

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".pjpeg", ".pjp", ".mpo", ".jp2", ".j2k", ".jpx", ".jpf"),
    *(".png", ".apng", ".bmp", ".dib", ".gif", ".webp", ".tif", ".tiff", ".tga", ".pcx", ".qoi"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
)
OPTIONAL_SUFFIXES = (".avif", ".heic", ".heif", ".jxl")
"""Read if Pillow has a decoder for them: its own, or one that the host program registered."""
LARGEST_IMAGE_BYTES = 256 * 2**20
READ_WHOLE_BYTES = 4 * 2**20
"""A larger file is read as it is decoded, so that threads which wait their turn hold nothing."""
SYSTEM_FOLDERS = {
    *("@eadir", "@__thumb", "thumbnails", "_thumbnails", "_thumbs", "__pycache__"),
    *("$recycle.bin", "recycler", "#recycle", "@recycle", "#snapshot", "@recently-snapshot"),
    *("system volume information", "lost+found"),
}
"""Thumbnails, bins and snapshots, as Windows and network drives keep them beside the images."""
METADATA = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
"""Passed over without a word, as are hidden files that are no images."""


def is_image(name: str) -> bool:
    """Whether the name is that of an image in a format that can be read."""
    name = name.lower()
    if name.endswith(OPTIONAL_SUFFIXES):
        return name[name.rindex(".") :] in Image.registered_extensions()
    return name.endswith(SUFFIXES)


def counted(names: Sequence[str], one: str, many: str) -> list[str]:
    """A phrase such as `2 hidden images (a, b)`, in a list that is empty if the names are."""
    if not names:
        return []
    examples = ", ".join(f"{name:.80}" for name in names[:3]) + (", ..." if names[3:] else "")
    return [f"{len(names):,} {one if len(names) == 1 else many} ({examples})"]


class Files:
    """Everything below a root, by `/`-separated name. Archives are never unpacked to disk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if not root.exists():
            raise ZooError(f"{root} does not exist. Give a folder or a zip file.")
        self._archive = None if root.is_dir() else Archive(root)
        self._checksums: dict[str, int] = {}

    @cached_property
    def _listing(self) -> tuple[list[str], list[str]]:
        found, left_out = (list(self._archive.members), []) if self._archive else _walk(self.root)
        names, folders, hidden, judge = [], set(), [], cache(_judge_folder)
        for name in sorted(found):
            folder, _, file = name.rpartition("/")
            is_metadata, system_folder = judge(folder)
            if is_metadata or file.lower() in METADATA or file.startswith("._"):
                continue
            if system_folder:
                folders.add(system_folder)
            elif file.startswith("."):
                hidden += [name] if is_image(name) else []
            elif file:
                names.append(name)
        left_out += counted(sorted(folders), "hidden or system folder", "hidden or system folders")
        return names, left_out + counted(hidden, "hidden image", "hidden images")

    @property
    def names(self) -> list[str]:
        """Every file but for hidden and system ones, sorted."""
        return self._listing[0]

    @property
    def left_out(self) -> list[str]:
        """Phrases for all that `images` does not give."""
        others = [name for name in self.names if not is_image(name)]
        # One of each suffix comes first, so that the examples show what kinds there are.
        firsts = {name.lower().rpartition(".")[2]: name for name in reversed(others)}
        others = list(dict.fromkeys([*sorted(firsts.values()), *others]))
        kind = "in no image format that zoo reads"
        return self._listing[1] + counted(others, f"file {kind}", f"files {kind}")

    def images(self) -> list[str]:
        """The names of the image files."""
        return [name for name in self.names if is_image(name)]

    def open(self, name: str) -> IO[bytes]:
        """One file, for reading."""
        if self._archive:
            return self._archive.open(name)
        return open(self._path(name), "rb")  # noqa: PTH123

    def _path(self, name: str) -> str:
        """As text: making a `Path` takes longer than asking the system about the file."""
        return os.path.join(self.root, name)  # noqa: PTH118

    def _stat(self, name: str) -> os.stat_result:
        return os.stat(self._path(name))  # noqa: PTH116

    def image(self, name: str) -> Image.Image:
        """One image, not yet decoded."""
        size = self._archive.members[name].file_size if self._archive else self._stat(name).st_size
        if size > LARGEST_IMAGE_BYTES:
            raise ZooError(f"larger than {LARGEST_IMAGE_BYTES >> 20} MiB")
        if size > READ_WHOLE_BYTES:
            return open_image(self.open(name) if self._archive else self.root / name)
        if not size:  # A pipe or a device has no size either, and opening one may never return.
            return open_image(BytesIO())
        with self.open(name) as file:
            return open_image(BytesIO(file.read(size)))

    def fingerprint(self, names: Sequence[str]) -> str:
        """A hash of these files' sizes and checksums: the same for an archive and its copy."""
        return hashlib.sha256(repr(self.checksums(names)).encode()).hexdigest()

    def checksums(self, names: Sequence[str]) -> list[int]:
        """Each file's size and CRC-32, as one number. A file is read only once."""
        new = [name for name in names if name not in self._checksums]
        with ThreadPoolExecutor(8) as pool:
            batches = (new[first : first + 256] for first in range(0, len(new), 256))
            for sums in pool.map(lambda batch: {n: self._checksum(n) for n in batch}, batches):
                self._checksums |= sums
        return [self._checksums[name] for name in names]

    def stamps(self, names: Sequence[str]) -> list[int]:
        """A number for each file that changes when it is written, and not when it is moved.

        No file is read: an archive lists checksums, and elsewhere it is the size and the time.
        """
        return list(map(self._checksum if self._archive else self._stamp, names))

    def _stamp(self, name: str) -> int:
        try:
            stat = self._stat(name)
        except OSError:
            return -1  # Decoding names the file.
        return (stat.st_size << 32 ^ stat.st_mtime_ns) % 2**63

    def _checksum(self, name: str) -> int:
        if self._archive:
            member = self._archive.members[name]
            size, checksum = member.file_size, member.CRC
        else:
            try:
                size, checksum = self._stat(name).st_size, 0
                if 0 < size <= LARGEST_IMAGE_BYTES:
                    with self.open(name) as file:
                        while block := file.read(2**18):
                            checksum = zlib.crc32(block, checksum)
            except OSError:
                return -1  # Decoding names the file.
        return size % 2**31 << 32 | checksum


def _judge_folder(folder: str) -> tuple[bool, str | None]:
    """Whether it lies within metadata, and the outermost system folder that it lies in."""
    parts = folder.split("/")
    depth = next((k for k, part in enumerate(parts, 1) if _is_system_folder(part)), 0)
    return not METADATA.isdisjoint(folder.lower().split("/")), "/".join(parts[:depth]) or None


def _is_system_folder(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FOLDERS


def _walk(root: Path) -> tuple[list[str], list[str]]:
    """The files below the root, and phrases for what was not entered.

    A system folder is given as `name/`. Links come last, so that a folder keeps its own name.
    """
    names, unlisted, repeated, visited = [], [], [], set()
    waiting, above = deque([""]), set(root.resolve().parents)
    while waiting:
        prefix = waiting.popleft()
        real = Path(os.path.realpath(root / prefix))
        if real in visited or real in above:
            repeated.append(prefix.rstrip("/"))
            continue
        visited.add(real)
        try:
            with os.scandir(root / prefix) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            if not prefix:
                raise ZooError(f"Cannot list {root}: {error.strerror}.") from error
            unlisted.append(f"{prefix.rstrip('/')}: {error.strerror}")
            continue
        for entry in entries:
            name = prefix + entry.name
            # `entry.is_dir` would raise for a link to itself.
            if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
                names.append(name)
            elif _is_system_folder(entry.name) or entry.name.lower() in METADATA:
                names.append(f"{name}/")
            elif entry.is_symlink():
                waiting.append(f"{name}/")
            else:
                waiting.appendleft(f"{name}/")
    return names, [
        *counted(sorted(unlisted), "folder that cannot be read", "folders that cannot be read"),
        *counted(repeated, "link to a folder already read", "links to folders already read"),
    ]
