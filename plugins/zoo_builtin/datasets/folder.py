"""A user's own images."""

from pathlib import Path

from zoo import Collection, Dataset, Task, ZooError
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.label_table import LabelTable, read_table
from zoo_builtin.datasets.listing import collect, folders_of

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
CLASS_TITLES = ("class", "label", "category", "target")
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Folder(Dataset):
    """Your images: a folder for each class, one folder with no labels, or a CSV of paths."""

    root: Path
    """The folder, a zip file of it, or the CSV. Paths in a CSV are relative to it."""
    column: str | None = None
    """The CSV's column of classes, unless it is the only one or is called class or label."""
    heads: tuple[str, ...] = ()
    """Further columns to predict. One called attribute always is."""
    labels: bool = True
    """False takes the images as unlabelled, whatever folders they are in."""

    def load(self) -> Collection:
        if self.root.suffix.lower() in TABLE_SUFFIXES and self.root.is_file():
            return self._from_table(read_table(self.root))
        files = Files(self.root)
        names = files.images()
        if not names:
            raise ZooError(f"{self.root} has no images.")
        inside = [name for name in names if "/" in name]
        wraps_all = not self.root.is_dir() and len({name.rpartition("/")[0] for name in names}) == 1
        if not self.labels or not inside or wraps_all:
            return collect(files, names, {"class": [""] * len(names)}, {})
        if len(inside) < len(names):
            Task.note(
                f"Leaving out {len(names) - len(inside):,} images that are in no class's folder"
            )
        folders, tags = folders_of(inside, 1), {}
        if all(len(own) > 1 and own[0].lower() in PARTS for own in folders):
            tags["part"] = [PARTS[own.pop(0).lower()] for own in folders]
        return collect(files, inside, {"class": [own[0] for own in folders]}, tags)

    def _from_table(self, table: LabelTable) -> Collection:
        columns = {
            title: column
            for title, column in table.columns.items()
            if self.labels and (any(column) or title in CLASS_TITLES)
        }
        tags = {"domain": columns.pop("domain")} if "domain" in columns else {}
        for title in ("part", "split"):
            if any(cell.lower() in PARTS for cell in columns.get(title, ())):
                cells = zip(table.lines, columns.pop(title), strict=True)
                tags["part"] = [self._part(line, title, cell) for line, cell in cells]
        labels = {head: columns[title] for head, title in self._titles(list(columns)).items()}
        first: dict[str, int] = {}
        for row, (line, path) in enumerate(zip(table.lines, table.paths, strict=True)):
            earlier = first.setdefault(path, row)
            for head, column in labels.items():
                if not column[row]:
                    raise ZooError(f"{self.root}, line {line}: {path} has no {head}.")
                if column[row].casefold() != column[earlier].casefold():
                    raise ZooError(
                        f"{self.root}, line {line}: {path} has another {head} "
                        f"on line {table.lines[earlier]}."
                    )
        rows = [first[path] for path in sorted(first)]
        labels, tags = (
            {name: [column[row] for row in rows] for name, column in named.items()}
            for named in (labels or {"class": [""] * len(table.paths)}, tags)
        )
        return collect(Files(self.root.parent), sorted(first), labels, tags)

    def _part(self, line: int, title: str, cell: str) -> str:
        if cell.lower() not in PARTS:
            raise ZooError(
                f"{self.root}, line {line}: the {title} is train, val or test, not '{cell:.60}'."
            )
        return PARTS[cell.lower()]

    def _titles(self, present: list[str]) -> dict[str, str]:
        """Each head's column."""
        if not (self.labels and (present or self.column)):
            return {}
        others = [title.strip().casefold() for title in self.heads]
        rest = [title for title in present if title not in (*others, "attribute")]
        likely = [title for title in rest if title in CLASS_TITLES] or rest
        if not self.column and len(likely) != 1:
            raise ZooError(
                f"{self.root} has no one column of classes among: {', '.join(present)}. "
                "Call just one column `class`, or name it in data.column."
            )
        titles = {"class": (self.column or likely[0]).strip().casefold()}
        titles |= {t: t for t in (*others, *{"attribute"} & {*present} - {titles["class"]})}
        for title in titles.values():
            if title not in present:
                raise ZooError(
                    f"{self.root} has no column '{title}'. It has: {', '.join(present)}."
                )
        return titles
