"""A user's own images."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from zoo import Collection, Dataset, ZooError
from zoo_builtin.datasets.annotations import annotate
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.label_columns import read_labels, without_labels
from zoo_builtin.datasets.label_table import names_image, read_table
from zoo_builtin.datasets.layout import read_layout, read_parts
from zoo_builtin.datasets.listed_files import ListedFiles
from zoo_builtin.datasets.listing import collect, in_numeric_order

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")


class Folder(Dataset):
    """Your images: a folder for each class, one folder with no labels, or a CSV of paths."""

    root: Path
    """The folder, a zip file of it, the CSV, or one image. Paths in a CSV are relative to it."""
    column: str | None = None
    """The CSV's column of classes, unless it is the only one or is called class or label."""
    heads: tuple[str, ...] = ()
    """Further columns to predict. One called attribute always is."""
    labels: bool = True
    """False takes the images as unlabelled, whatever folders they are in."""
    level: Literal["outer", "inner"] | None = None
    """Which folders are the classes, if zoo cannot tell: the outermost, or the images' own."""
    annotations: Path | None = None
    """A CSV that labels some of the images, as `zoo label` begins it. It gives the tags `label`,
    `purpose` and `draw`."""

    def load(self) -> Collection:
        if self.annotations:
            images = replace(self, labels=False, annotations=None).load()
            is_listed = self.root.is_file() and self.root.suffix.lower() in TABLE_SUFFIXES
            folder = self.root.parent if is_listed or names_image(self.root.name) else self.root
            return annotate(images, folder, self.annotations, self.column)
        suffix = self.root.suffix.lower() if self.root.is_file() else ""
        if suffix in SPREADSHEET_SUFFIXES:
            raise ZooError(f"{self.root} is a spreadsheet. Save it as CSV, and give that.")
        if suffix in TABLE_SUFFIXES:
            return in_numeric_order(self._from_table())
        if names_image(suffix):
            return collect(Files(self.root.parent), [self.root.name], {"class": [""]}, {}, [])
        return self._from_folders()

    def _from_folders(self) -> Collection:
        files = Files(self.root)
        names, left_out = files.images(), files.left_out
        if not names:
            besides = f", only {'; '.join(left_out)}" if left_out else ""
            raise ZooError(f"{self.root} has no images{besides}.")
        # Zipping a flat folder puts that folder into the archive, where it is no class.
        wraps_all = not self.root.is_dir() and len({name.rpartition("/")[0] for name in names}) == 1
        if not self.labels or (wraps_all and not self.level):
            return _unlabelled(files, names, left_out)
        layout = read_layout(str(self.root), names, self.level)
        names, left_out = list(layout.classes), layout.left_out + left_out
        tables = [name for name in files.names if name.lower().endswith((".csv", ".tsv"))]
        if not any(layout.classes.values()):
            left_out += [f"any labels in {one} (give that file to use them)" for one in tables[:1]]
            return _unlabelled(files, names, left_out)
        tags = {"part": [layout.parts[name] for name in names]} if layout.parts else {}
        return collect(files, names, {"class": list(layout.classes.values())}, tags, left_out)

    def _from_table(self) -> Collection:
        table = read_table(self.root)
        if self.labels:
            found = read_labels(table, self.column, self.heads, skip_empty=self.skip_unreadable)
        else:
            found = without_labels(table)
        return collect(
            ListedFiles(self.root.parent), found.paths, found.heads, found.tags, found.left_out
        )


def _unlabelled(files: Files, names: list[str], left_out: list[str]) -> Collection:
    parts = read_parts(names)
    tags = {"part": [parts.get(name, "") for name in names]} if "train" in parts.values() else {}
    return collect(files, names, {"class": [""] * len(names)}, tags, left_out)
