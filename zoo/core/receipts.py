"""Proof that a command wrote a file, and that nobody has changed it since.

A receipt is the text `zoo COMMAND sha256:DIGEST`. It says nothing of a path, so files may move.
It is kept in the first of these places that applies:

- A folder that a command writes as a whole, such as a run, lists them in `.receipts`.
- A page, a model file and an ONNX file hold their own, which the digest counts as zeros.
- Any other file, such as a CSV, has no room. Its receipt is an extended attribute, which outlives
  the cache, and a line in the cache, which outlives a copy that drops attributes.

Losing a receipt loses no file: zoo only asks for `--force`.
"""

import hashlib
import json
import mmap
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from zoo.core.errors import ZooError
from zoo.core.files import cache_folder, replacing

LIST = ".receipts"
ATTRIBUTE = "user.zoo.receipt"
KEY = "zoo.receipt"
BLANK = b"0" * 64


class Receipts:
    """Those of one command: for the files of `folder`, or else for single files."""

    def __init__(self, command: str, folder: Path | None = None) -> None:
        self._prefix, self._folder = f"zoo {command} sha256:", folder

    def cover(self, file: Path) -> bool:
        """Whether the command wrote this file, which is not empty, just as it is now."""
        try:
            if not self._folder and self._holds_its_own(file):
                return True
            receipt = self._of(file)
        except OSError:
            return False
        if not self._folder and sys.platform == "linux":
            with suppress(OSError):
                if os.getxattr(file, ATTRIBUTE) == receipt.encode():
                    return True
        return any(listed == receipt for listed, _ in self._listed())

    def names(self) -> list[str]:
        """The files that the command has written in the folder."""
        return sorted({name for _, name in self._listed() if name})

    def issue(self, files: Mapping[Path, str]) -> None:
        """For finished drafts, each with its name in the folder."""
        if self._folder:
            self._add([(self._of(file), name) for file, name in files.items()])
            return
        for file in files:
            if _make_room(file, self._prefix.encode() + BLANK):
                with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as content:
                    place, digest = self._find(content)
                    opened.seek(place)
                    opened.write(digest)
                continue
            receipt = self._of(file)
            if sys.platform == "linux":
                with suppress(OSError):  # Not every file system has them.
                    os.setxattr(file, ATTRIBUTE, receipt.encode())
            with suppress(OSError, ZooError):
                self._add([(receipt, "")])

    def _of(self, file: Path) -> str:
        with file.open("rb") as opened:
            return self._prefix + hashlib.file_digest(opened, "sha256").hexdigest()

    def _holds_its_own(self, file: Path) -> bool:
        with (
            file.open("rb") as opened,
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if content.rfind(self._prefix.encode()) < 0:
                return False
            place, digest = self._find(content)
            return content[place : place + len(BLANK)] == digest

    def _find(self, content: mmap.mmap) -> tuple[int, bytes]:
        """Where the digest stands in a file that has room for it, and what it should be."""
        place = content.rfind(self._prefix.encode()) + len(self._prefix)
        with memoryview(content) as view:
            digest = hashlib.sha256(view[:place])
            digest.update(BLANK)
            digest.update(view[place + len(BLANK) :])
        return place, digest.hexdigest().encode()

    def _listed(self) -> list[tuple[str, str]]:
        try:
            text = ((self._folder or cache_folder()) / LIST).read_text("utf-8", "replace")
        except (OSError, ZooError):
            return []
        return [line.partition("\t")[::2] for line in text.splitlines()]

    def _add(self, entries: list[tuple[str, str]]) -> None:
        known = set(self._listed())
        lines = (
            f"{receipt}\t{name}\n" for receipt, name in entries if (receipt, name) not in known
        )
        with ((self._folder or cache_folder()) / LIST).open("a", encoding="utf-8") as file:
            file.write("".join(lines))


def _make_room(file: Path, receipt: bytes) -> bool:
    """Put a blank receipt into the file, if its format has a place that other programs ignore."""
    match file.suffix.lower():
        case ".html":
            ending = b"\n<!-- " + receipt + b" -->\n"
        case ".onnx":  # Protobuf takes fields in any order. Field 14 is `metadata_props`.
            ending = _field(14, _field(1, KEY.encode()) + _field(2, receipt))
        case ".safetensors":
            return _add_metadata(file, receipt.decode())
        case _:
            return False
    with file.open("ab") as opened:
        opened.write(ending)
    return True


def _field(number: int, content: bytes) -> bytes:
    """A protobuf field of under 128 bytes, whose length then takes one byte."""
    return bytes([number << 3 | 2, len(content)]) + content


def _add_metadata(file: Path, receipt: str) -> bool:
    """A safetensors file is its header's length, the header as JSON, and the tensors."""
    with file.open("rb") as old:
        if old.read(9)[8:] != b"{":
            return False
        old.seek(0)
        header = json.loads(old.read(int.from_bytes(old.read(8), "little")))
        start = old.tell()
    if "__metadata__" not in header:  # Some libraries refuse metadata that is not their own.
        return False
    header["__metadata__"][KEY] = receipt
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with replacing(file) as new, file.open("rb") as old:
        new.write(len(text).to_bytes(8, "little") + text)
        old.seek(start)
        shutil.copyfileobj(old, new)
    return True
