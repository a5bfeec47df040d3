"""Stored runs as one long table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from zoo.files import write
from zoo.store import RunFolder
from zoo.terminal import inert

CELL = ["data", "holdout", "backbone", "shift", "shots", "batch_size", "method", "seed", "repeat"]
PLACE = [*CELL, "usual_batch", "split", "head"]
COLUMNS = [
    *CELL,
    *("head", "accuracy", "n", "seconds", "oracle", "offline", "source_accuracy"),
    *("memory_mb", "explanation", "split", "smoke", "status", "error"),
]


@dataclass(frozen=True)
class StoredRun:
    """A run's folder and its run.json."""

    folder: RunFolder
    manifest: dict[str, Any]


@dataclass(frozen=True)
class Results:
    """One row for each planned cell and head, finished or not."""

    runs: list[StoredRun]
    table: pd.DataFrame
    """`COLUMNS`, and for the report: `run`, `key`, `level` and `baseline`."""

    @classmethod
    def read(cls, folders: Sequence[RunFolder]) -> Self:
        """Merge runs. A cell that several of them computed counts once."""
        runs = [StoredRun(folder, folder.manifest()) for folder in folders]
        names = _data_names(runs)
        rows = (
            row | {"run": place, "data": names[place]}
            for place, run in enumerate(runs)
            for row in _rows(run)
        )
        table = pd.DataFrame(rows).astype(
            {
                "accuracy": float,
                "source_accuracy": float,
                "seconds": float,
                "memory_mb": float,
                "n": "Int64",
            }
        )
        finished_first = table.sort_values(
            "status", key=lambda status: status != "ok", kind="stable"
        )
        table = finished_first.drop_duplicates([*PLACE, "request"]).sort_index()
        # One label for two different cells would pool them in a mean.
        if table.duplicated(PLACE).any():
            where = [run.folder.path.name for run in runs]
            table["backbone"] += [f" (run {place + 1}: {where[place]})" for place in table["run"]]
        return cls(runs, table)

    def unfinished(self) -> int:
        """How many cells failed or have not run."""
        return len(self.table[self.table["status"] != "ok"].drop_duplicates([*CELL, "split"]))

    def public(self) -> pd.DataFrame:
        """The rows and columns of results.csv."""
        return self.table.drop_duplicates([*CELL, "split", "head"])[COLUMNS].reset_index(drop=True)

    def write_csv(self, path: Path) -> None:
        """Write the table, with text that a spreadsheet would run marked as text."""
        table = self.public()
        for column in (
            "data",
            "holdout",
            "backbone",
            "shift",
            "method",
            "head",
            "explanation",
            "error",
        ):
            table[column] = table[column].map(inert)
        write(path, table.to_csv(index=False, lineterminator="\n"))

    def hits(self, row: Mapping[Any, Any]) -> pd.Series:
        """Whether each prediction of a finished row was right, in order, by image number."""
        folder = self.runs[row["run"]].folder
        predicted, labels = (folder.arrays(row["key"], kind) for kind in ("prediction/", "label/"))
        return pd.Series(predicted[row["head"]] == labels[row["head"]], folder.images(row["key"]))


def _data_names(runs: Sequence[StoredRun]) -> list[str]:
    """Each run's data label, with its fingerprint where the label alone would mislead."""
    pairs = [(run.manifest["data"], run.manifest["fingerprint"]) for run in runs]
    labels = [label for label, _ in set(pairs)]
    return [
        label if labels.count(label) == 1 else f"{label} {hashed[:6]}" for label, hashed in pairs
    ]


def _rows(run: StoredRun) -> Iterator[dict[str, Any]]:
    manifest = run.manifest
    shared = {name: manifest[name] for name in ("split", "smoke", "baseline")}
    for cell in manifest["cells"]:
        result = run.folder.result(cell["key"])
        failure = None if result else run.folder.failure(cell["key"])
        for head in manifest["heads"]:
            yield (
                cell
                | shared
                | {
                    "level": manifest["shifts"][cell["shift"]]["level"],
                    "head": head,
                    "accuracy": result.accuracy[head] if result else None,
                    "source_accuracy": result.source_accuracy.get(head) if result else None,
                    "n": result.n if result else None,
                    "seconds": round(result.seconds, 3) if result else None,
                    "memory_mb": result.memory and round(result.memory / 1e6) if result else None,
                    "explanation": result.explanation if result else "",
                    "status": "ok" if result else "failed" if failure else "missing",
                    "error": failure or "",
                }
            )
