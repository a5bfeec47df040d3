"""A run's folder: what was planned, and each finished cell.

run.json         the format version, the environment and every planned cell
recipe.yaml      the resolved recipe
cells/KEY.npz    one cell's scores, predictions, arrays and monitors' reports
cells/KEY.txt    why a cell failed
checkpoints/KEY  where an unfinished cell goes on from
samples/KEY.npy  a few images of one shift
.receipts        which reports, and which recipe.yaml, are as zoo wrote them
"""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from filelock import FileLock, Timeout

from zoo.core.contracts.monitor import Report
from zoo.core.errors import ZooError
from zoo.core.files import is_whole_zip, remove_drafts, replacing, write
from zoo.core.outputs import OutputFolder, unused
from zoo.core.progress import note
from zoo.core.receipts import LIST
from zoo.engine.stored_reports import report_from

FORMAT = 3
"""2 added tuned cells, and 3 a stream's segments and setting, and published figures."""
REPORT = ("results.csv", "tuning.csv", "report.html", "tables.md", "tables.tex", "tables.csv")


class SegmentResult(TypedDict):
    """Each head's accuracy on the images of one of a stream's several shifts."""

    accuracy: dict[str, float]
    n: int


@dataclass(frozen=True)
class Result:
    """What one cell produced."""

    accuracy: dict[str, float]
    n: int
    seconds: float
    source_accuracy: dict[str, float] = field(default_factory=dict)
    """On clean images of the source classes, after a fit."""
    memory: int | None = None
    """The peak in bytes, beyond what was in use before."""
    explanation: str = ""
    segments: dict[str, SegmentResult] = field(default_factory=dict)
    """By name, if the stream has several."""


@dataclass(frozen=True)
class Published:
    """A paper's accuracy under a cell's very protocol, as run.json has it beside that cell."""

    source: str
    accuracy: float | None = None
    """Of the cell's whole stream."""
    segments: dict[str, float] = field(default_factory=dict)
    """Of each of its several shifts, by `Shift.segment`."""
    mean: float | None = None
    """Over all the recipe's cells of this setting, where the paper gives only that."""


def recorded_cells(manifest: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The cells that run.json lists, those on validation streams included."""
    selections = manifest.get("selections", [])
    trials = [cell for one in selections for cells in one["trials"].values() for cell in cells]
    return [*manifest["cells"], *trials]


def _keys(manifest: Mapping[str, Any]) -> set[str]:
    """Of all that may be run, whichever candidates win."""
    listed = recorded_cells(manifest)
    return {one["key"] for c in listed for one in c.get("candidates", {"": c}).values()}


def write_cell(path: Path, result: Result, arrays: Mapping[str, np.ndarray]) -> None:
    """Write a cell's file."""
    with replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, result=json.dumps(vars(result)), **arrays)


def read_result(path: Path) -> Result | None:
    """Its scores, unless it is missing or damaged."""
    if not is_whole_zip(path):
        return None
    return Result(**json.loads(read_arrays(path, "result")[""].item()))


def read_arrays(path: Path, prefix: str = "") -> dict[str, np.ndarray]:
    """Its arrays whose names begin so, by the rest of their names."""
    with np.load(path) as stored:
        names = (name for name in stored.files if name.startswith(prefix))
        return {name.removeprefix(prefix): stored[name] for name in names}


class RunFolder:
    """Reads and writes one run. Every file appears whole or not at all."""

    def __init__(self, path: Path, *, force: bool = False) -> None:
        self.path, self.force = path, force

    @property
    def output(self) -> OutputFolder:
        """For the files that a person may edit. `zoo report` writes them in `zoo run`'s name."""
        return OutputFolder(self.path, "run", force=self.force)

    def manifest(self) -> dict[str, Any]:
        """The content of run.json."""
        try:
            manifest: dict[str, Any] = json.loads((self.path / "run.json").read_bytes())
            version = int(manifest["format"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ZooError(f"{self.path} is not a run: it has no readable run.json.") from error
        if version > FORMAT:
            raise ZooError(f"{self.path} has format {version}, from a newer zoo. Upgrade zoo.")
        return manifest

    def recipe(self) -> str:
        """The resolved recipe."""
        path = self.path / "recipe.yaml"
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def has_results(self) -> bool:
        """Whether it has cells or checkpoints that a run must respect. Raises if it is no run."""
        if self.path.exists() and not self.path.is_dir():
            raise ZooError(f"{self.path} is a file. Choose another --out.")
        if self.force:
            return False
        if not (self.path / "run.json").exists():
            if (self.path / "cells").exists():
                raise ZooError(
                    f"{self.path} is not a run, and has its own cells. Choose another --out."
                )
            return False
        self.manifest()  # Refuses a stranger's run.json, and one of a newer format.
        return any(self.path.glob("cells/*.npz")) or any(self.path.glob("checkpoints/*/share"))

    def check_report(self) -> None:
        """Refuse, before any work, if a report would replace a file that it may not."""
        if not self._lacks_receipts():
            output = self.output
            output.expect(*REPORT, *(n for n in output.receipts.names() if n != "recipe.yaml"))

    def check_recipe(self, given: Path | None) -> None:
        """Likewise for recipe.yaml. `given` is the recipe that is about to run."""
        stored, output = self.path / "recipe.yaml", self.output
        if stored.is_file() and not self._lacks_receipts() and not output.receipts.cover(stored):
            OutputFolder(self.path, "run", given, force=self.force).expect(stored.name)

    def _lacks_receipts(self) -> bool:
        """Whether it is a run or a report from before receipts, or was copied without them."""
        is_ours = (self.path / "run.json").exists() or (self.path / ".report").exists()
        return is_ours and not (self.path / LIST).exists()

    def _adopt(self) -> None:
        """Nothing tells whether a person edited its files, so copy them before they are renewed."""
        files = [self.path / name for name in ("recipe.yaml", *REPORT)]
        files = [file for file in (*files, *self.path.glob("figures/*")) if file.is_file()]
        earlier = unused(self.path / "earlier")
        for file in files:
            copy = earlier / file.relative_to(self.path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
        self.output.receipts.issue(dict.fromkeys(files, ""))
        if files:
            note(f"The report that was here is kept in {earlier}")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the only writer."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise ZooError(f"Another run is writing to {self.path}.") from None
        except (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError) as error:
            raise ZooError(f"Cannot write to {self.path}: {error.strerror}.") from error
        with lock:
            remove_drafts(self.path)
            if self._lacks_receipts():
                self._adopt()
            yield

    def begin(self, manifest: dict[str, Any], recipe: str) -> None:
        """Record what is about to run."""
        self._drop_stale(manifest)
        with self.output.drafting() as draft:
            write(draft / "recipe.yaml", recipe)
        write(self.path / "run.json", json.dumps({"format": FORMAT} | manifest, indent=1))
        for name in ("cells", "samples"):
            (self.path / name).mkdir(exist_ok=True)
            remove_drafts(self.path / name)

    def save(self, key: str, result: Result, arrays: Mapping[str, np.ndarray]) -> None:
        """Store a finished cell."""
        write_cell(self._cell(key), result, arrays)
        self.forget_failure(key)
        self._drop_checkpoints(key)

    def checkpoints(self, key: str) -> Path:
        """The folder for those of an unfinished cell."""
        return self.path / "checkpoints" / key

    def save_share(self, key: str, share: float) -> None:
        """Record how much of a cell's stream its checkpoint covers."""
        write(self.checkpoints(key) / "share", str(share))

    def share(self, key: str) -> float:
        """How much of a cell is safely done, from 0 to 1."""
        try:
            return float((self.checkpoints(key) / "share").read_bytes())
        except (OSError, ValueError):
            return float(self._cell(key).exists())

    def _drop_checkpoints(self, key: str) -> None:
        shutil.rmtree(self.checkpoints(key), ignore_errors=True)

    def _drop_stale(self, manifest: Mapping[str, Any]) -> None:
        """Delete the earlier run's checkpoints that no cell awaits, and its work on other images.

        A key says nothing of the images, and `force` lets a run begin on others.
        """
        with suppress(ZooError, KeyError):  # With `force`, run.json may be anybody's.
            earlier, wanted = self.manifest(), _keys(manifest)
            if earlier["fingerprint"] != manifest["fingerprint"] and not self.has_results():
                for key in _keys(earlier) & wanted:
                    self._cell(key).unlink(missing_ok=True)
                wanted = set()
            for key in _keys(earlier) & {one.name for one in self.path.glob("checkpoints/*")}:
                if key not in wanted or self.result(key):
                    self._drop_checkpoints(key)

    def result(self, key: str) -> Result | None:
        """A cell's scores, unless it has not finished or its file is damaged."""
        return read_result(self._cell(key))

    def arrays(self, key: str, prefix: str) -> dict[str, np.ndarray]:
        """A finished cell's `prediction/`, `confidence/`, `label/` or `method/` arrays."""
        return read_arrays(self._cell(key), prefix)

    def images(self, key: str) -> np.ndarray:
        """The numbers of a finished cell's images, in the order of its stream."""
        return self.arrays(key, "image")[""]

    def report(self, key: str, monitor: int) -> Report:
        """What the monitor at this place in the recipe made of a finished cell."""
        return report_from(self.arrays(key, f"monitor/{monitor}/"))

    def save_failure(self, key: str, message: str, details: str) -> None:
        """Store why a cell failed. The next run tries it again."""
        write(self._cell(key, ".txt"), f"{' '.join(message.split())}\n\n{details}")

    def forget_failure(self, key: str) -> None:
        """Make way for another attempt."""
        self._cell(key, ".txt").unlink(missing_ok=True)

    def failure(self, key: str) -> str | None:
        """In one line, why a cell failed, if it did."""
        path = self._cell(key, ".txt")
        return path.read_text(encoding="utf-8").partition("\n")[0] if path.exists() else None

    def save_samples(self, key: str, images: np.ndarray) -> None:
        """Store a few uint8 images of a shift."""
        with replacing(self.path / "samples" / f"{key}.npy") as file:
            np.save(file, images)

    def has_samples(self, key: str) -> bool:
        """Whether `samples` would give any."""
        return (self.path / "samples" / f"{key}.npy").exists()

    def samples(self, key: str) -> np.ndarray | None:
        """A few images of a shift, once a cell has run on it."""
        path = self.path / "samples" / f"{key}.npy"
        try:
            return np.load(path)
        except (OSError, ValueError, EOFError):
            return None

    def _cell(self, key: str, suffix: str = ".npz") -> Path:
        return self.path / "cells" / f"{key}{suffix}"
