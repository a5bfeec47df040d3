"""The files that a table lists, some of which may lie in zip files: `photos.zip/cats/1.jpg`."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Lock

from PIL import Image

from zoo_builtin.datasets.files import Files


class ListedFiles(Files):
    """By paths from a folder, which may lead out of it or through an archive."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._archives: dict[Path, tuple[Files, set[str]]] = {}
        self._opening = Lock()

    def has(self, name: str) -> bool:
        """Whether the path leads to a file."""
        # `Path.is_file` would raise for a name that is too long.
        return os.path.isfile(self.root / name) or bool(self._member(name))  # noqa: PTH113

    def image(self, name: str) -> Image.Image:
        found = self._member(name)
        return found[0].image(found[1]) if found else super().image(name)

    def checksums(self, names: Sequence[str]) -> list[int]:
        return self._numbers(names, super().checksums)

    def stamps(self, names: Sequence[str]) -> list[int]:
        return self._numbers(names, super().stamps)

    def _numbers(
        self, names: Sequence[str], of_plain: Callable[[Sequence[str]], list[int]]
    ) -> list[int]:
        """The checksums that archives list for their members, and `of_plain` for other files."""
        members = {name: found for name in names if (found := self._member(name))}
        plain = [name for name in names if name not in members]
        sums = dict(zip(plain, of_plain(plain), strict=True))
        sums |= {name: archive.stamps([own])[0] for name, (archive, own) in members.items()}
        return [sums[name] for name in names]

    def _member(self, name: str) -> tuple[Files, str] | None:
        """The archive that holds the file, and its name there."""
        for found in re.finditer(r"\.zip/", name, re.IGNORECASE):
            path, member = self.root / name[: found.end() - 1], name[found.end() :]
            with self._opening:
                if path not in self._archives and os.path.isfile(path):  # noqa: PTH113
                    archive = Files(path)
                    self._archives[path] = archive, set(archive.names)
            if path in self._archives and member in self._archives[path][1]:
                return self._archives[path][0], member
        return None
