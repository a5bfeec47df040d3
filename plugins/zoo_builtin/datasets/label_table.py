"""Read a table of images and labels, as a spreadsheet, pandas or a script saves it."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from zoo import ZooError, read_text
from zoo_builtin.datasets.files import OPTIONAL_SUFFIXES, SUFFIXES, counted
from zoo_builtin.datasets.table_paths import Finder

LARGEST_BYTES = 256 * 2**20
SEPARATORS = ",;\t|"
PATH_TITLE = re.compile(
    r"(image|img|file|photo|picture)?[ _-]?(path|file|name|filename|id|ids|code)?s?", re.IGNORECASE
)
SPACED = re.compile(
    rf"""["']?(.*?(?:{"|".join(map(re.escape, SUFFIXES))}))["']? +(\S.*)""", re.IGNORECASE
)
"""A line `path label`, in which both may have spaces of their own."""
OWN_HEADER = re.compile(rf'"?path"?([{SEPARATORS}])"?class\b')
"""That of zoo's own tables. It settles the separator, whatever the files' names hold."""
Row = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True)
class Column:
    """One of a table's columns, other than that of the images."""

    title: str
    """As written. It is empty if the header has none for it."""
    cells: list[str]
    is_before_paths: bool


@dataclass(frozen=True)
class LabelTable:
    """A table's rows: their lines in the file, their paths, and the other columns by name."""

    file: Path
    lines: list[int]
    paths: list[str]
    columns: dict[str, Column]
    left_out: list[str]


def names_image(cell: str) -> bool:
    """Whether the cell has an image's suffix."""
    return cell.lower().endswith(SUFFIXES + OPTIONAL_SUFFIXES)


def read_table(path: Path, folder: Path | None = None) -> LabelTable:
    """The column of paths is the one that names images, with their suffixes or without.

    The images are sought in `folder`, which is by default the table's own.
    """
    if path.stat().st_size > LARGEST_BYTES:
        raise ZooError(f"{path} is larger than the limit of {LARGEST_BYTES >> 20} MiB.")
    text = read_text(path)
    if "\0" in text:
        raise ZooError(f"{path} is not text that zoo can read. Save it as CSV UTF-8.")
    finder = Finder(path, folder or path.parent)
    rows = _split_rows(path, text, finder)
    has_suffixes = any(names_image(cell) for _, cells in rows for cell in cells)
    is_path = names_image if has_suffixes else finder.has
    paths, header, body, above = _divide(path, rows, is_path)
    for line, cells in body:
        # An id with no file is named later, with any other file that is missing.
        if not (is_path(cells[paths]) if has_suffixes else cells[paths]):
            raise ZooError(f"{path}, line {line}: '{cells[paths]:.60}' is no image's path.")

    columns = {}
    for place, title in enumerate(header):
        column = Column(title, [cells[place] for _, cells in body], place < paths)
        name = title.casefold() or f"column {place + 1}"
        if place != paths and (title or any(column.cells)):
            if name in columns:
                raise ZooError(f"{path} has two columns called '{title}'. Rename one.")
            columns[name] = column
    names = finder.locate([cells[paths] for _, cells in body])
    titles = [f"line {line}" for line, _ in above]
    left_out = counted(titles, "line above the table", "lines above the table")
    return LabelTable(path, [line for line, _ in body], names, columns, left_out)


def _divide(
    path: Path, rows: list[Row], is_path: Callable[[str], bool]
) -> tuple[int, list[str], list[Row], list[Row]]:
    """The place of the column of paths, the header, the rows below it, and those above it."""
    width = max((len(cells) for _, cells in rows), default=0)
    usual_width = Counter(len(cells) for _, cells in rows).most_common(1)
    if rows[2:] and len(rows[0][1]) + 1 == usual_width[0][0] and rows[1][1][0] == "1":
        rows = [(rows[0][0], ["", *rows[0][1]]), *rows[1:]]  # R gives its row numbers no title.
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    paths = _path_column(path, rows, is_path)
    first = next(place for place, (_, cells) in enumerate(rows) if is_path(cells[paths]))
    data = [cells for _, cells in rows[first:] if is_path(cells[paths])]
    values = {(k, cell) for cells in data for k, cell in enumerate(cells) if cell}
    last = max(k for k, _ in values)

    def spans(cells: list[str]) -> bool:
        return bool(cells[paths] and (cells[last] or sum(map(bool, cells)) > 1))

    def is_data(cells: list[str]) -> bool:
        """Whether a row whose path is wrong is still one of the table's, and no title."""
        has_value = any((k, cell) in values for k, cell in enumerate(cells))
        return has_value or bool(re.search(r"[/\\]|\.\w{2,4}$", cells[paths]))

    candidates = [place for place in range(first) if spans(rows[place][1])]
    headers = [place for place in candidates if PATH_TITLE.fullmatch(rows[place][1][paths])]
    headers = headers or [place for place in candidates if not is_data(rows[place][1])]
    if not headers:
        start = min(candidates, default=first)
        return paths, [""] * width, rows[start:], rows[:start]
    header = rows[headers[-1]][1]
    body = [(line, cells) for line, cells in rows[headers[-1] + 1 :] if cells != header]
    return paths, header, body, rows[: headers[-1]]


def _path_column(path: Path, rows: list[Row], is_path: Callable[[str], bool]) -> int:
    """The one that names most images. Among near equals, as numbers can be, its title decides."""
    found = {(k, cell) for _, cells in rows for k, cell in enumerate(cells) if is_path(cell)}
    votes = Counter(k for k, _ in found)
    if not votes:
        raise ZooError(
            f"{path} has no column of image paths, such as cats/001.jpg, "
            "nor of the names of images in its folder."
        )
    likely = sorted(k for k, count in votes.items() if count > max(votes.values()) / 2)
    titled = {
        k for _, cells in rows[:10] for k in likely if cells[k] and PATH_TITLE.fullmatch(cells[k])
    }
    return max(likely, key=lambda k: (k in titled, votes[k]))


def _split_rows(path: Path, text: str, finder: Finder) -> list[Row]:
    """The rows that are not empty, under the separator that best parts a path from the rest."""
    opening = [line.strip() for line in text[: 2**16].splitlines()]

    def merit(separator: str) -> tuple[int, int]:
        rows = [[cell.strip("\"' ") for cell in line.split(separator)] for line in opening]
        parted = sum(len(cells) > 1 and any(map(names_image, cells)) for cells in rows)
        return parted, sum(len(cells) > 1 for cells in rows)

    own_header = OWN_HEADER.match(text)
    separator = own_header[1] if own_header else max(SEPARATORS, key=merit)
    parted, divided = merit(separator)
    is_spaced = any(SPACED.fullmatch(line) and not names_image(line) for line in opening)
    is_divided = divided or any(map(names_image, opening))
    if not own_header and ((is_spaced and not parted) or not is_divided):
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        return [(number, _split_at_spaces(line.strip())) for number, line in lines if line.strip()]
    reader = csv.reader(StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, list(map(_clean_cell, cells))) for cells in reader]
    except csv.Error as error:
        raise ZooError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from error
    for line, cells in rows:
        tall = [cell for cell in cells if "\n" in cell]
        tall = [cell for cell in tall if not (finder.spelled(cell) or finder.moved([cell]))]
        pieces = (re.split(r"[,;\t|\r\n]", cell) for cell in tall)
        if any(names_image(piece) for cell in pieces for piece in cell):
            raise ZooError(f"{path}, line {line}: a cell holds several rows. Is a quote left open?")
    return [(line, cells) for line, cells in rows if any(cells)]


def _split_at_spaces(line: str) -> list[str]:
    """A path and its label, or a path and several numbers."""
    if names_image(line):
        return [line]
    path, *rest = found.groups() if (found := SPACED.fullmatch(line)) else line.split(None, 1)
    if rest and re.fullmatch(r"[\d.\s-]+", rest[0]):
        rest = rest[0].split()
    return [path, *(cell.strip('"') for cell in rest)]


def _clean_cell(text: str) -> str:
    """Without padding, or the apostrophe that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?='*[=+\-@])", "", text.strip())
