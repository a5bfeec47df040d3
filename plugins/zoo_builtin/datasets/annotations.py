"""Labels for some of a folder's images, from a table that a person filled in."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from filecmp import cmp
from pathlib import Path

import numpy as np

from zoo import Collection, ZooError
from zoo_builtin.datasets.label_columns import read_labels
from zoo_builtin.datasets.label_table import read_table
from zoo_builtin.datasets.listing import numbered
from zoo_builtin.datasets.table_paths import name_key

PURPOSES = ("teach", "check", "")
"""Labels that `zoo adapt` learns from, those that it holds out, and any others."""


def annotate(images: Collection, folder: Path, file: Path, column: str | None) -> Collection:
    """The images in `folder`, with the tags `label`, `purpose` and `draw`, for labelled rows."""
    if not file.is_file():
        raise ZooError(f"{file} is no file. Give a CSV with the columns path and class.")
    if file.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise ZooError(f"{file} is no CSV. Save it as one, and give that.")
    table = read_table(file, folder)
    purposes = {}
    if own := table.columns.pop("purpose", None):
        purposes = {path: cell.lower() for path, cell in zip(table.paths, own.cells, strict=True)}
        for line, cell in zip(table.lines, own.cells, strict=True):
            if cell.lower() not in PURPOSES:
                raise ZooError(
                    f"{file}, line {line}: a purpose is teach or check, not '{cell:.60}'."
                )
    draws = {}
    if own := table.columns.pop("draw", None):
        draws = {path: cell.lower() for path, cell in zip(table.paths, own.cells, strict=True)}
    found = read_labels(table, column, (), skip_empty=True)
    if not any(found.heads["class"]):
        raise ZooError(f"{file} has no column of classes. Call one column `class`.")
    places = _locate(found.paths, images.files or [], folder, file)
    names, numbers = numbered(found.heads["class"])
    tags = {name: np.full(len(images), "", object) for name in ("label", "purpose", "draw")}
    tags["label"][places] = [names[number] for number in numbers]
    tags["purpose"][places] = [purposes.get(path, "") for path in found.paths]
    tags["draw"][places] = [draws.get(path, "") for path in found.paths]
    return replace(
        images,
        tags={**images.tags, **{name: own.astype(str) for name, own in tags.items()}},
        left_out=[*images.left_out, *(f"{part} of {file.name}" for part in found.left_out)],
    )


def _locate(paths: Sequence[str], files: Sequence[str], folder: Path, table: Path) -> list[int]:
    """Which file each path names.

    All paths start from the table's folder, the images' or the current one: whichever fits most.
    If a path leads nowhere, or to a copy, the folder may have moved since, so its ending decides.
    """
    places = {Path(file).resolve(): place for place, file in enumerate(files)}
    places |= {Path(file).absolute(): place for place, file in enumerate(files)}
    alike = defaultdict(set)
    for file, place in places.items():
        alike[name_key(str(file))].add(place)

    def place_of(path: Path) -> int | None:
        if (place := places.get(path.absolute(), places.get(path.resolve()))) is not None:
            return place
        own = alike.get(name_key(str(path.resolve())), set())
        return min(own) if len(own) == 1 and not path.exists() else None

    starts = sorted(
        dict.fromkeys([table.parent, folder, Path()]),
        key=lambda start: sum(place_of(start / path) is None for path in paths),
    )

    def locate(path: Path) -> int:
        readings = [start / path for start in starts]
        existing = [one for one in readings if one.is_file()]
        for cut in range(1, len(path.parts)):
            moved = folder.joinpath(*path.parts[cut:])
            if not existing or (moved.is_file() and cmp(moved, existing[0], shallow=False)):
                readings.append(moved)
        for one in readings:
            if (place := place_of(one)) is not None:
                return place
        raise ZooError(f"{table} labels {path}, which is none of the images in {folder}.")

    return [locate(Path(path)) for path in paths]
