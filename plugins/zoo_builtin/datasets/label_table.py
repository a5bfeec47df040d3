"""Read a table of image paths and labels, as a spreadsheet saves it."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from charset_normalizer import from_bytes

from zoo import ZooError
from zoo_builtin.datasets.files import IMAGE_SUFFIXES

LARGEST_BYTES = 256 * 2**20
SEPARATORS = ",;\t|"
Row = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True)
class LabelTable:
    """A table's rows: their lines in the file, their paths, and the other columns by name."""

    lines: list[int]
    paths: list[str]
    columns: dict[str, list[str]]


def read_table(path: Path) -> LabelTable:
    """The column of paths is the one that names images. Titles and empty rows are passed over."""
    if path.stat().st_size > LARGEST_BYTES:
        raise ZooError(f"{path} is larger than the limit of {LARGEST_BYTES >> 20} MiB.")
    text = from_bytes(
        path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if text is None:
        raise ZooError(f"{path} is not text that zoo can read. Save it as CSV UTF-8.")
    rows = _rows(path, str(text))
    votes = Counter(place for _, cells in rows for place, c in enumerate(cells) if _is_image(c))
    if not votes:
        raise ZooError(f"{path} has no column of image paths, such as cats/001.jpg.")
    ((paths, _),) = votes.most_common(1)
    width = max(len(cells) for _, cells in rows)
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    first = next(place for place, (_, cells) in enumerate(rows) if _is_image(cells[paths]))
    above = [cells for _, cells in rows[:first] if cells[paths] and sum(map(bool, cells)) > 1]
    header = above[-1] if above else [""] * width
    body = [(line, cells) for line, cells in rows[first:] if cells != header]
    for line, cells in body:
        if not _is_image(cells[paths]):
            raise ZooError(f"{path}, line {line}: '{cells[paths]:.60}' is no image's path.")

    columns = {}
    for place, title in enumerate(header):
        column, name = (
            [cells[place] for _, cells in body],
            title.casefold() or f"column {place + 1}",
        )
        if place != paths and (title or any(column)):
            if name in columns:
                raise ZooError(f"{path} has two columns called '{title}'. Rename one.")
            columns[name] = column
    names = [cells[paths].replace("\\", "/").removeprefix("./") for _, cells in body]
    return LabelTable([line for line, _ in body], names, columns)


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _rows(path: Path, text: str) -> list[Row]:
    """The rows that are not empty, under the separator that best parts a path from the rest."""
    opening = text[: 2**16].splitlines()

    def merit(separator: str) -> tuple[int, int]:
        rows = [[cell.strip('" ') for cell in line.split(separator)] for line in opening]
        parted = sum(len(cells) > 1 and any(map(_is_image, cells)) for cells in rows)
        return parted, sum(len(cells) > 1 for cells in rows)

    separator = max(SEPARATORS, key=merit)
    reader = csv.reader(StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, list(map(_cell, cells))) for cells in reader]
    except csv.Error as error:
        raise ZooError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from error
    for line, cells in rows:
        if any(
            "\n" in cell and any(map(_is_image, re.split(r"[,;\t|\r\n]", cell))) for cell in cells
        ):
            raise ZooError(f"{path}, line {line}: a cell holds several rows. Is a quote left open?")
    return [(line, cells) for line, cells in rows if any(cells)]


def _cell(text: str) -> str:
    """Without padding, or the apostrophe that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?=[=+\-@])", "", text.strip())
