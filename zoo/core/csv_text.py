"""Write tables that zoo, Python's `csv` and spreadsheets all read as they were meant."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from zoo.core.files import is_stream


def csv_line(cells: Iterable[object]) -> bytes:
    r"""One row, in UTF-8. A byte of a file's name that is no UTF-8 is spelled `\udcff`."""
    return (",".join(map(_cell, cells)) + "\n").encode(errors="backslashreplace")


def _cell(value: object) -> str:
    """`csv.writer` leaves a lone carriage return unquoted, and other locales' separators too."""
    text = str(value)
    if isinstance(value, str) and re.match(r"'*[=+\-@\t\r]", text):
        text = f"'{text}"  # A spreadsheet would run it.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


class PathCells:
    """Names images from a table's own folder, so that the two can move together.

    With `keep_absolute`, an image outside that folder keeps an absolute path that it was given by.
    """

    def __init__(self, table: Path, *, keep_absolute: bool = False) -> None:
        self._home = None if is_stream(table) else table.parent.absolute()
        self._keep_absolute = keep_absolute
        self._route = lru_cache(1024)(self._route_to)

    def __call__(self, image: str) -> str:
        """The image's cell. `./` keeps an odd first character from being run, or stripped."""
        path = Path(image)
        text = (self._route(path.parent) / path.name).as_posix()
        text = re.sub(r"\\(?=udc[89a-f][0-9a-f]|u005c)", r"\\u005c", text)  # See `csv_line`.
        return f"./{text}" if re.match(r"""[=+\-@'"\s]""", text) else text

    def _route_to(self, folder: Path) -> Path:
        """Absolute if the two share no folder but the root, as on different disks."""
        if self._home is None:
            return folder
        is_apart = folder.absolute().parts[:2] != self._home.parts[:2]
        is_kept = self._keep_absolute and folder.is_absolute()
        if (is_apart or is_kept) and not folder.absolute().is_relative_to(self._home):
            return folder.absolute()
        route = os.path.relpath(folder, self._home)
        if (self._home / route).resolve() != folder.resolve():  # `..` leads out of a link's target.
            route = os.path.relpath(folder.resolve(), self._home.resolve())
        return Path(route)
