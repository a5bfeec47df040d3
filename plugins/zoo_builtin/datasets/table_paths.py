"""Find the files that a table names: by path, or by a name or id alone, as Kaggle's tables do."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from unicodedata import normalize

from zoo import ZooError
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.listed_files import ListedFiles

ESCAPE = re.compile(r"\\u(dc[89a-f][0-9a-f]|005c)")
"""How zoo spells a name's byte that is no UTF-8, and a backslash that would look like one."""


class Finder:
    """Looks in a folder, which is listed only if a path does not lead to its file."""

    def __init__(self, table: Path, folder: Path) -> None:
        self.table, self.folder = table, folder
        self._starts = [ListedFiles(one) for one in {folder, table.parent}]

    @cached_property
    def _index(self) -> dict[str, list[tuple[str, str]]]:
        """For each ending of a path, with or without its suffix: the folder before it, and it."""
        index = defaultdict(list)
        for name in Files(self.folder).images():
            parts = name.split("/")
            for cut in range(len(parts)):
                folder, ending = "/".join(parts[:cut]), "/".join(parts[cut:])
                for key in (name_key(ending), name_key(ending.rpartition(".")[0])):
                    index[key].append((folder, name))
        return dict(index)

    def has(self, cell: str) -> bool:
        """Whether some image goes by this name."""
        return name_key(cell) in self._index

    def spelled(self, cell: str) -> str | None:
        """The cell as a path that leads to a file, from the folder or from the table."""
        unescaped = ESCAPE.sub(lambda found: chr(int(found[1], 16)), cell)
        for path in dict.fromkeys([unescaped, cell, cell.replace("\\", "/")]):
            if any(start.has(path) for start in self._starts):
                return path.removeprefix("./")
        return None

    def locate(self, cells: Sequence[str]) -> list[str]:
        """Each cell's path from the folder. One that is not found stays as it is."""
        spelled = {cell: self.spelled(cell) for cell in cells}
        paths = [spelled[cell] or cell.replace("\\", "/").removeprefix("./") for cell in cells]
        missing = set(paths).difference(spelled.values())
        if missing == set(paths) and (moved := self.moved(cells)):
            return moved
        matches = {path: self._index.get(name_key(path), []) for path in sorted(missing)}
        if len(missing) < len(set(paths)):  # The paths are right: a namesake elsewhere is no match.
            matches = {path: [m for m in own if not m[0]] for path, own in matches.items()}
        votes = Counter(folder for own in matches.values() for folder in {m[0] for m in own})
        found = {path: self._choose(path, own, votes) for path, own in matches.items() if own}
        return [found.get(path, path) for path in paths]

    def moved(self, cells: Sequence[str]) -> list[str] | None:
        """Absolute paths from before a move: their longest endings that all lead to files.

        The table and its images may lie side by side in the folder that moved.
        """
        paths = [cell if cell.startswith("/") else cell.replace("\\", "/") for cell in cells]
        if not all(re.match(r"/|[A-Za-z]:/", path) for path in paths):
            return None
        depth = min(path.count("/") for path in paths)
        for cut in range(1, depth + 1):
            # A bare name says too little to be sought above the table.
            for up in range(len(self.table.absolute().parents) if cut < depth else 1):
                endings = (self.spelled("../" * up + path.split("/", cut)[cut]) for path in paths)
                if len(found := list(takewhile(bool, endings))) == len(paths):
                    return list(map(str, found))
        return None

    def _choose(self, path: str, matches: list[tuple[str, str]], votes: Counter[str]) -> str:
        """Among namesakes, the one in the folder with most of the table's images.

        Between equals, `train.csv` means `train/` or `train_images/`, and else its own folder.
        """

        def rank(folder: str) -> tuple[int, bool, bool, bool]:
            words = re.findall("[a-z]{3,}", folder.lower())
            is_named = any(word in self.table.stem.lower() for word in words)
            return votes[folder], is_named, not folder, "images" in words

        best = max(rank(folder) for folder, _ in matches)
        names = [name for folder, name in matches if rank(folder) == best]
        names = [name for name in names if name.rpartition(".")[0].endswith(path)] or names
        if len(names) > 1:
            raise ZooError(
                f"{self.table}: '{path:.60}' may be {names[0]} or {names[1]}. "
                "Write the whole paths in the table, or move it into the folder that it describes."
            )
        return names[0]


def name_key(path: str) -> str:
    """Without what systems and spreadsheets alter: case, Unicode form, and a number's zeros."""
    plain = normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")
    return re.sub(r"^0*(\d+?)(\.0)?$", r"\1", plain)
