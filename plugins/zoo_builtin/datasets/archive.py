"""Open a zip file with its members' true names, whichever system wrote it."""

import os
import struct
from math import inf
from pathlib import Path
from typing import IO
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, BadZipFile, ZipFile, ZipInfo
from zlib import crc32

from zoo import ZooError

ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800
UNICODE_PATH_FIELD = 0x7075


class Archive:
    """A zip file that threads and forked processes can read at once."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._zip, self.members = _open_archive(path)
        self._handles = {os.getpid(): self._zip.fp}

    def open(self, name: str) -> IO[bytes]:
        """One file, for reading."""
        if os.getpid() not in self._handles:  # A fork would move its parent's position in the file.
            self._zip.fp = self._handles[os.getpid()] = self._path.open("rb")
        return self._zip.open(self.members[name])


def _open_archive(path: Path) -> tuple[ZipFile, dict[str, ZipInfo]]:
    """The archive, and its files by `/`-separated name."""
    try:
        archive = ZipFile(path)
    except (BadZipFile, OSError, NotImplementedError, UnicodeError) as error:
        raise ZooError(f"{path} is no folder and no complete zip file: {error}") from error
    members: dict[str, ZipInfo] = {}
    for member in archive.infolist():
        written = _member_name(member).replace("\\", "/")  # PowerShell writes backslashes.
        if not written or written.endswith("/"):
            continue
        name = "/".join([part for part in written.split("/") if part not in ("", ".")])
        name = written if name == written else name  # One copy of the text, not two.
        if member.flag_bits & ENCRYPTED_FLAG:
            raise ZooError(f"{path} has a password. Unpack it, and give the folder.")
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED, ZIP_BZIP2, ZIP_LZMA):
            raise ZooError(
                f"{path} is compressed in a way that Python cannot read, such as the Deflate64 of "
                "Windows' large archives. Unpack it, and give the folder."
            )
        if members.setdefault(name, member).CRC != member.CRC:
            raise ZooError(f"{path} has two files called {name}. Unpack it, and give the folder.")
    return archive, members


def _member_name(member: ZipInfo) -> str:
    """Without the UTF-8 flag, `zipfile` reads a name as code page 437, Windows' American one.

    But macOS writes UTF-8 with no flag, and WinRAR and Info-ZIP put it into an extra field.
    """
    if member.flag_bits & UTF8_FLAG or (member.filename.isascii() and not member.extra):
        return member.filename
    raw, extra = member.orig_filename.encode("cp437"), member.extra
    while len(extra) >= 4:
        field, length = struct.unpack("<HH", extra[:4])
        # The field holds a version byte, the CRC-32 of the name that it replaces, and its own.
        if field == UNICODE_PATH_FIELD and extra[5:9] == struct.pack("<I", crc32(raw)):
            raw = extra[9 : 4 + length]
        extra = extra[4 + length :]
    if raw.isascii():
        return raw.decode()
    from charset_normalizer import from_bytes

    # With a sample of one character, it takes the first encoding that decodes the whole.
    found = from_bytes(raw, cp_isolation=["utf_8", "cp437"], steps=1, chunk_size=1, threshold=inf)
    return str(found.best())
