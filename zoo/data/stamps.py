"""What stands for images that are too many to read first, and what became of unreadable ones."""

import hashlib
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from zlib import crc32

import numpy as np

from zoo.core.errors import ZooError
from zoo.core.files import cache_folder, write
from zoo.core.identity import digest
from zoo.data.reading import Reader, report_unreadable

PREFIX = "streamed-"
"""Begins the fingerprint of streamed images. Any other is a hash of all the pixels."""
PROBES = 64
"""The pixels of this many images stand for how the dataset's code and Pillow read them all."""


class Stamps:
    """A number for each image, which changes when the image does."""

    def __init__(self, reader: Reader, context: object, skip: str) -> None:
        """`context` is all else that the pixels depend on. `skip` is as in `decode`."""
        self._reader, self._context, self._skip = reader, context, skip
        count, stamps = len(reader.collection), reader.collection.stamps
        self._of_files = np.array(stamps(np.arange(count)) if stamps else [0] * count, np.int64)
        self._numbers = self._of_files.copy()
        for place, pixels in reader.read(np.linspace(0, count - 1, PROBES, dtype=int).tolist()):
            self._numbers[place] = self._of_files[place] ^ crc32(pixels.tobytes())
        self.checksum = self._checksum(self._numbers)

    def _checksum(self, numbers: np.ndarray) -> str:
        return digest(self._context, hashlib.sha256(numbers.data).hexdigest())

    def refuse(self, places: list[int]) -> None:
        """Raise for these unreadable images, and record those that no result can have used."""
        reader, stamps = self._reader, self._reader.collection.stamps
        with suppress(OSError, ZooError):
            np.save(content := BytesIO(), self._numbers)
            write(_folder(self.checksum) / "stamps.npy", content.getvalue())
            for place in set(places) - reader.may_pass:
                if stamps and stamps(np.array([place]))[0] == self._of_files[place]:
                    (_folder(self.checksum) / f"{place}.unreadable").touch()
        reasons = {place: reader.unreadable[place] for place in places}
        advice = f"Repair or replace them, and run this again to go on. Or {self._skip}"
        report_unreadable(reader.collection, reasons, self._skip, f"{advice}, and start anew.")

    def are_repairs_of(self, checksum: str) -> bool:
        """Whether these differ from earlier images only in files that could not be read then."""
        try:
            earlier = np.load(_folder(checksum) / "stamps.npy")
        except (OSError, ValueError, EOFError):
            return False
        return self._checksum(earlier) == checksum and all(
            (_folder(checksum) / f"{place}.unreadable").exists()
            for place in np.flatnonzero(earlier != self._numbers).tolist()
        )


def _folder(checksum: str) -> Path:
    return cache_folder("images", digest(checksum))
