"""Tell which of a table's columns hold labels, and which of their cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from unicodedata import normalize

from zoo import ZooError
from zoo_builtin.datasets.files import counted
from zoo_builtin.datasets.label_table import Column, LabelTable, names_image
from zoo_builtin.datasets.layout import PARTS

CLASS_TITLES = ("class", "label", "category", "target")
CLASS_NAME_TITLE = re.compile(r"(class|label|category|target)([ _-]?name)?s?|classes")
PART_TITLES = ("part", "split", "subset", "set", "partition", "phase", "usage")
BOOKKEEPING_TITLE = re.compile(
    r"""unnamed:.* | level_0
    | (?!class|label|category|target)(.*[ _.-]|image|img|file|row|patient)?id
    | index | idx | \# | no\.? | nr\.? | row | (image[ _]?)?(width|height) | bytes | file[ _]?size
    | date(time)? | time(stamp)? | url | md5 | sha\d* | hash | k?fold | is_?(valid|train|test)
    | (.*_)?confidence | score | probability | notes? | comments? | remarks? | licen[cs]e""",
    re.VERBOSE,
)
"""Columns that hold classes only if the user names them."""
MISSING = re.compile(r"#?n/a|<na>|nan|null|nat|\\n|#(value!|ref!|name\?|div/0!|num!|null!)")
"""How spreadsheets, pandas and databases write that a cell has no value."""
NUMBER = re.compile(r"[+-]?\d{1,18}([.,]\d+)?(e[+-]\d\d)?", re.IGNORECASE | re.ASCII)
ONE_HOT = "one-hot"
"""In place of a column's name, it stands for all the columns of 0 and 1."""
LEAST_ROWS_OF_IDS = 8
"""From this many rows on, a column in which no value repeats is more likely ids than classes."""


@dataclass(frozen=True)
class Labels:
    """The rows to use, in the order of their paths, with each head's labels and the tags."""

    paths: list[str]
    heads: dict[str, list[str]]
    tags: dict[str, list[str]]
    left_out: list[str]


def read_labels(
    table: LabelTable, column: str | None, heads: Sequence[str], *, skip_empty: bool
) -> Labels:
    """The table's labels. `column` holds the classes, and `heads` names more to predict."""
    column, heads = (
        column.strip().casefold() if column else None,
        [h.strip().casefold() for h in heads],
    )
    columns = {
        title: own
        for title, own in table.columns.items()
        if any(own.cells) or title in CLASS_TITLES
    }
    for title in heads if column in (None, ONE_HOT) else (column, *heads):
        if title not in columns:
            raise ZooError(f"{table.file} has no column '{title}'. It has: {', '.join(columns)}.")
    wanted = (column, *heads)
    tags = _take_tags(table, columns, keep=wanted)
    if "attribute" in columns and "attribute" not in wanted:
        heads.append("attribute")
    labels = {head: columns[head].cells for head in heads}
    others = {title: own for title, own in columns.items() if title not in heads}
    if column in columns:
        used, classes = [column], columns[column].cells
    else:
        used, classes = _find_classes(table, others, is_one_hot=column == ONE_HOT)
    if labels and not used:
        raise ZooError(f"{table.file} has no column of classes. Call one column `class`.")
    unused = [title for title in others if title not in used]
    hint = "" if used else " that only --class-from takes for classes"
    left_out = counted(unused, f"column{hint}", f"columns{hint}")
    return _select_rows(
        table, {"class": classes, **labels} if used else {}, tags, left_out, skip_empty=skip_empty
    )


def without_labels(table: LabelTable) -> Labels:
    """The table's images alone."""
    return _select_rows(table, {}, {}, [], skip_empty=False)


def _take_tags(
    table: LabelTable, columns: dict[str, Column], keep: Sequence[str | None]
) -> dict[str, list[str]]:
    """Remove the columns of domains and of parts, and give them."""
    tags = {}
    if "domain" in columns and "domain" not in keep:
        tags["domain"] = columns.pop("domain").cells
    for title in [title for title in columns if title not in (*keep, *CLASS_TITLES)]:
        are_parts = [cell.lower() in PARTS for cell in columns[title].cells]
        if "part" not in tags and (any if title in PART_TITLES else all)(are_parts):
            cells = columns.pop(title).cells
            if not all(are_parts):
                row = are_parts.index(False)
                raise ZooError(
                    f"{table.file}, line {table.lines[row]}: "
                    f"the {title} is train, val or test, not '{cells[row]:.60}'."
                )
            tags["part"] = [PARTS[cell.lower()] for cell in cells]
    return tags


def _find_classes(
    table: LabelTable, columns: dict[str, Column], *, is_one_hot: bool
) -> tuple[list[str], list[str]]:
    """The titles of the columns that hold the classes, if any do, and each row's class."""
    titled = [title for title in columns if title in CLASS_TITLES]
    titled = titled or [title for title in columns if CLASS_NAME_TITLE.fullmatch(title)]
    flags = {title: own for title, own in columns.items() if _is_flag(title, own)}
    likely = [title for title, own in columns.items() if not _is_bookkeeping(title, own)]
    # `target` may be one class among the one-hot columns, or a column beside some flags.
    if len(flags) > 1 and set(titled or likely) <= set(flags):
        is_one_hot |= not titled or _has_one_a_row(flags)
    if is_one_hot:
        return list(flags), _read_one_hot(table, flags)
    likely = titled or likely
    if not likely:
        return [], []
    if len(likely) > 1:
        advice = f" For the columns of 0 and 1 together, give {ONE_HOT}." if len(flags) > 1 else ""
        raise ZooError(
            f"{table.file} has no one column of classes among: {', '.join(likely)}. "
            "Call just one `class`, or name it with --class-from (in a recipe, data.column)."
            + advice
        )
    cells = columns[likely[0]].cells
    are_ids = len(set(cells)) == len(cells) >= LEAST_ROWS_OF_IDS
    if not titled and (are_ids or all(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", c) for c in cells)):
        raise ZooError(
            f"{table.file}: '{likely[0]}' looks like {'ids' if are_ids else 'measurements'}. If it "
            f"holds classes, give --class-from '{likely[0]}' (in a recipe, data.column). If not, "
            "remove it, or give `zoo adapt` --no-labels."
        )
    return likely, cells


def _is_bookkeeping(title: str, column: Column) -> bool:
    """Whether it is an index, an id, a second image such as a mask, or a note about the file."""
    if BOOKKEEPING_TITLE.fullmatch(title) or all(map(names_image, column.cells)):
        return True
    # pandas and R write their index first, with no title. A shuffle or a filter leaves it unique.
    is_unique = len(set(column.cells)) > max(len(column.cells) / 2, 1)
    is_index = not column.title and column.is_before_paths and is_unique
    return is_index and all(map(str.isdigit, column.cells))


def _whole_number(cell: str) -> int | None:
    """The value of `1`, `01`, `1.0`, `1,0` or NumPy's `1.000e+00`."""
    value = Decimal(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else None
    return int(value) if value is not None and value == int(value) else None


@lru_cache(1024)
def _flag(cell: str) -> bool | None:
    """A one-hot cell's value, if it is one. A cell with no value is 0."""
    if cell.lower() in ("", "false", "na") or MISSING.fullmatch(cell.lower()):
        return False
    return (
        True if cell.lower() == "true" else {0: False, 1: True, None: None}.get(_whole_number(cell))
    )


def _is_flag(title: str, column: Column) -> bool:
    """Whether most of its values are 0 or 1. `_read_one_hot` names any other."""
    if not column.title or BOOKKEEPING_TITLE.fullmatch(title):
        return False
    counts = Counter(filter(None, column.cells))
    return sum(n for cell, n in counts.items() if _flag(cell) is not None) > counts.total() / 2


def _has_one_a_row(flags: dict[str, Column]) -> bool:
    rows = zip(*(own.cells for own in flags.values()), strict=True)
    return all(sum(bool(_flag(cell)) for cell in row) == 1 for row in rows)


def _read_one_hot(table: LabelTable, flags: dict[str, Column]) -> list[str]:
    classes = []
    for row, line in enumerate(table.lines):
        for own in flags.values():
            if _flag(own.cells[row]) is None:
                raise ZooError(
                    f"{table.file}, line {line}: {own.title} is 0 or 1, not "
                    f"'{own.cells[row]:.60}'. If one column holds the classes, "
                    "name it with --class-from."
                )
        names = [own.title for own in flags.values() if _flag(own.cells[row])]
        if len(names) > 1:
            raise ZooError(
                f"{table.file}, line {line}: {table.paths[row]} is both {names[0]} and {names[1]}, "
                "and zoo takes one class an image. To learn one of these columns as yes or no, "
                "name it with --class-from (in a recipe, data.column)."
            )
        is_unlabelled = not names or names[0].lower() in ("unlabeled", "unlabelled")
        classes.append("N/A" if is_unlabelled else names[0])
    return classes


def _clean_labels(cells: list[str]) -> list[str | None]:
    """With one spelling for each whole number, and None for a marker of a missing value."""
    values = set(cells)
    # An input method for Japanese or Chinese types some letters and digits at full width.
    narrow = {cell: normalize("NFKC", cell) for cell in values}
    cells = [narrow[c] if narrow[c] in values or c.isdecimal() else c for c in cells]
    values = set(cells)
    missing = {cell for cell in values if MISSING.fullmatch(cell.lower())}
    rest = values - missing - {"", "NA", "None", "?", "-"}
    # Among their like these are classes: NA beside EU, None beside Scratch, and - beside +.
    if not all(len(cell) == 2 and cell.isupper() for cell in rest):
        missing.add("NA")
    if not any(len(cell) == 1 and not cell.isalnum() for cell in rest):
        missing |= {"?", "-"}
    spellings: dict[int, list[str]] = defaultdict(list)
    for cell in rest:
        if (number := _whole_number(cell)) is not None:
            spellings[number].append(cell)
    if rest and sum(map(len, spellings.values())) == len(rest):
        missing.add("None")
    plain = {
        cell: str(number)
        for number, own in spellings.items()
        for cell in own
        if len(own) > 1 or not cell.lstrip("+").isdigit()  # A lone `007` keeps its zeros.
    }
    return [None if cell in missing else plain.get(cell, cell) for cell in cells]


def _select_rows(
    table: LabelTable,
    heads: dict[str, list[str]],
    tags: dict[str, list[str]],
    left_out: list[str],
    *,
    skip_empty: bool,
) -> Labels:
    """One row for each image that has all its labels.

    A marker such as `#N/A` says that there is no label. An empty cell may be an oversight.
    """
    labels = {head: _clean_labels(cells) for head, cells in heads.items()}
    compared: dict[str, Sequence[str | None]] = {**labels}
    if "part" in tags:
        compared["part"] = tags["part"]
    first: dict[str, int] = {}
    unlabelled, repeated = [], []
    for row, (line, path) in enumerate(zip(table.lines, table.paths, strict=True)):
        if empty := [head for head, cells in labels.items() if not cells[row]]:
            if labels[empty[0]][row] == "" and not skip_empty:
                raise ZooError(
                    f"{table.file}, line {line}: {path} has no {empty[0]}. Fill it in, or leave "
                    "out such rows with --skip-unreadable (in a recipe, data.skip_unreadable)."
                )
            unlabelled.append(f"line {line}")
        elif (earlier := first.setdefault(path, row)) != row:
            repeated.append(f"line {line}")
            for name, cells in compared.items():
                if str(cells[row]).casefold() != str(cells[earlier]).casefold():
                    raise ZooError(
                        f"{table.file}, line {line}: {path} has another {name} "
                        f"on line {table.lines[earlier]}."
                    )
    if not first:
        raise ZooError(f"{table.file} has no row with a label.")
    rows = [first[path] for path in sorted(first)]
    return Labels(
        sorted(first),
        {head: [cells[row] or "" for row in rows] for head, cells in labels.items()}
        or {"class": [""] * len(rows)},
        {tag: [cells[row] for row in rows] for tag, cells in tags.items()},
        [
            *table.left_out,
            *counted(unlabelled, "row with no label", "rows with no label"),
            *counted(repeated, "repeated row", "repeated rows"),
            *left_out,
        ],
    )
