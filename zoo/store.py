"""A run's folder: what was planned, and each finished cell.

run.json         the format version, the environment and every planned cell
recipe.yaml      the resolved recipe
cells/KEY.npz    one cell's scores, predictions, arrays and monitors' reports
cells/KEY.txt    why a cell failed
samples/KEY.npy  a few images of one shift
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from zoo.contracts.monitor import Report
from zoo.errors import ZooError
from zoo.files import is_whole_zip, remove_drafts, replacing, write

FORMAT = 2
"""The newest that this zoo reads. It differs from 1 only in tuned cells, so a run without
any is still written as 1."""
REPORT_MARK = ".report"

_OUTPUTS = ("results.csv", "report.html", "tables.md", "tables.tex", "recipe.yaml", "cells")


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


def report_arrays(report: Report, prefix: str = "") -> dict[str, np.ndarray]:
    """A monitor's report as arrays to save."""
    findings = vars(report).copy()
    arrays = {f"arrays/{name}": array for name, array in findings.pop("arrays").items()}
    arrays |= {name: own for name, own in findings.items() if isinstance(own, np.ndarray)}
    plain = {name: own for name, own in findings.items() if name not in arrays}
    arrays["findings"] = json.dumps(plain, default=float)
    return {prefix + name: np.asarray(array) for name, array in arrays.items()}


def report_from(stored: Mapping[str, np.ndarray]) -> Report:
    """The inverse of `report_arrays`."""
    fields, arrays = json.loads(stored["findings"].item()), {}
    for name in stored:
        if name.startswith("arrays/"):
            arrays[name.removeprefix("arrays/")] = stored[name]
        elif name != "findings":
            fields[name] = stored[name]
    return Report(**fields, arrays=arrays)


class RunFolder:
    """Reads and writes one run. Every file appears whole or not at all."""

    def __init__(self, path: Path) -> None:
        self.path = path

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
        """Whether a run has finished any cell here. Raises if the folder holds something else."""
        advice = "Choose another --out."
        if self.path.exists() and not self.path.is_dir():
            raise ZooError(f"{self.path} is a file. {advice}")
        if not (self.path / "run.json").exists():
            if taken := [name for name in _OUTPUTS if (self.path / name).exists()]:
                raise ZooError(f"{self.path} is not a run, and has its own {taken[0]}. {advice}")
            return False
        self.manifest()  # Refuses a stranger's run.json, and one of a newer format.
        return any(self.path.glob("cells/*.npz"))

    def reserve_for_report(self) -> None:
        """Mark the folder for a report of other runs, unless it holds something else."""
        is_report = (self.path / REPORT_MARK).exists()
        taken = [name for name in ("run.json", *_OUTPUTS) if (self.path / name).exists()]
        if taken and (not is_report or "run.json" in taken):
            raise ZooError(f"{self.path} has its own {taken[0]}. Choose another --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / REPORT_MARK).touch()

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
            yield

    def begin(self, manifest: dict[str, Any], recipe: str) -> None:
        """Record what is about to run."""
        version = FORMAT if manifest["selections"] else 1
        write(self.path / "run.json", json.dumps({"format": version} | manifest, indent=1))
        write(self.path / "recipe.yaml", recipe)
        for name in ("cells", "samples"):
            (self.path / name).mkdir(exist_ok=True)
            remove_drafts(self.path / name)

    def save(self, key: str, result: Result, arrays: Mapping[str, np.ndarray]) -> None:
        """Store a finished cell."""
        with replacing(self._cell(key)) as file:
            np.savez_compressed(file, allow_pickle=False, result=json.dumps(vars(result)), **arrays)
        self.forget_failure(key)

    def result(self, key: str) -> Result | None:
        """A cell's scores, unless it has not finished or its file is damaged."""
        if not is_whole_zip(self._cell(key)):
            return None
        return Result(**json.loads(self.arrays(key, "result")[""].item()))

    def arrays(self, key: str, prefix: str) -> dict[str, np.ndarray]:
        """A finished cell's `prediction/`, `confidence/`, `label/` or `method/` arrays."""
        with np.load(self._cell(key)) as stored:
            names = (name for name in stored.files if name.startswith(prefix))
            return {name.removeprefix(prefix): stored[name] for name in names}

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
