"""A command replaces only what the same command wrote and nobody has changed since.

Anything else needs `--force`, and an input is never replaced. An output is checked before the
work begins, written in a hidden folder, checked again, and then moved into place.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from filecmp import cmp
from itertools import count
from pathlib import Path

from zoo.core.errors import ZooError
from zoo.core.files import draft_in, is_stream, naming, writable
from zoo.core.receipts import Receipts


class Output:
    """A file that `command` is going to write. Making one refuses a path that it may not take."""

    def __init__(
        self, path: str | Path, command: str, *inputs: str | Path | None, force: bool = False
    ) -> None:
        self.path, self.command, self.force = Path(path).expanduser(), command, force
        self._inputs = [Path(one).expanduser() for one in inputs if one]
        self._begin()

    def _begin(self) -> None:
        self.receipts = Receipts(self.command)
        self._check(self.path)

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """A path to write at. Files written beside it come along. A pipe is written through."""
        if is_stream(self.path):
            yield self.path
            return
        with self._drafts(_real(self.path).parent, self.path.parent) as folder:
            yield folder / self.path.name

    def _check(self, path: Path) -> None:
        if is_stream(path):
            return
        is_own = path.is_file() and (not path.stat().st_size or self.receipts.cover(path))
        # An earlier output that lies in an input folder is not one of that folder's inputs.
        writable(path, *[one for one in self._inputs if not (is_own and one.is_dir())])
        if path.exists() and not (is_own or self.force):
            raise ZooError(
                f"{path} was not written by `zoo {self.command}`, or has changed since. zoo never "
                "overwrites such a file unasked. Write elsewhere, or give --force."
            )

    @contextmanager
    def _drafts(self, near: Path, home: Path) -> Iterator[Path]:
        """A hidden folder in `near`, whose files move to `home` when the block ends well."""
        folder = draft_in(near)
        try:
            with naming(self.path):
                folder.mkdir(parents=True)
                yield folder
                drafts = sorted(file for file in folder.rglob("*") if file.is_file())
                names = {file: file.relative_to(folder).as_posix() for file in drafts}
                self.receipts.issue(names)
                self._deliver({file: home / name for file, name in names.items()})
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _deliver(self, places: Mapping[Path, Path]) -> None:
        """A draft whose place was taken during the work gets another name, so both are kept."""
        kept = []
        for draft, path in places.items():
            place = path
            try:
                if not (path.is_file() and cmp(draft, path, shallow=False)):
                    self._check(path)
            except ZooError:
                place = unused(path.with_stem(f"{path.stem}-new"))
                kept.append(f"{path} is not as zoo left it, so it stays. The new one is {place}.")
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            place.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # There may be no earlier file, or no modes on this disk.
                shutil.copymode(place, draft)
            shutil.move(draft, _real(place))
        if kept:
            raise ZooError(" ".join(kept))


class OutputFolder(Output):
    """A folder in which `command` is going to write. Files of other names are left alone."""

    def _begin(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ZooError(f"{self.path} is a file. Name a folder.")
        self.receipts = Receipts(self.command, self.path)

    def expect(self, *names: str) -> None:
        """Refuse now if it may not replace one of these files."""
        for name in names:
            if (self.path / name).exists():
                self._check(self.path / name)

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """A folder to write in."""
        with self._drafts(self.path, self.path) as folder:
            yield folder


def unused(path: Path) -> Path:
    """The path, with a number if it is taken."""
    paths = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(one for one in paths if not os.path.lexists(one))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
