"""Stored runs as one long table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha1
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from zoo.bench.report.older_runs import current_manifest
from zoo.bench.selection import Ranking, rank
from zoo.bench.store import Published, Result, RunFolder
from zoo.core import registry
from zoo.core.contracts.method import Method
from zoo.core.csv_text import csv_line
from zoo.core.errors import ZooError
from zoo.core.files import write

CELL = ["data", "holdout", "backbone", "shift", "shots", "batch_size", "method", "seed", "repeat"]
PLACE = [*CELL, "usual_batch", "split", "head"]
COLUMNS = [
    *CELL,
    *("head", "accuracy", "n", "seconds", "oracle", "offline", "source_accuracy"),
    *("memory_mb", "explanation", "split", "smoke", "status", "error"),
    *("labelled", "selection", "selected", "setting", "reads_source"),
]
ESTIMATE = "estimate:"
"""With a monitor's label, the column of its estimates of class accuracy."""
SEGMENT = "accuracy:"
"""With a segment's name, the column of the accuracy on its images."""
PUBLISHED = ["published", "published_source"]

Row = Mapping[Any, Any]
"""One of a table's, by column."""


@dataclass(frozen=True)
class StoredRun:
    """A run's folder and its run.json."""

    folder: RunFolder
    manifest: dict[str, Any]

    @cached_property
    def rankings(self) -> list[Ranking]:
        """One for each of the manifest's `selections`."""
        return [rank(self.folder, one["trials"]) for one in self.manifest["selections"]]


class Stream(NamedTuple):
    """The images that a cell met, in order."""

    images: pd.Index
    segments: np.ndarray
    """For each image, its place in `names`."""
    names: list[str]


@dataclass(frozen=True)
class Results:
    """One row for each planned cell and head, finished or not."""

    runs: list[StoredRun]
    table: pd.DataFrame
    """`COLUMNS`, and what only the report needs: see `_rows`."""
    _bits: dict[tuple[int, str, str], np.ndarray] = field(default_factory=dict)
    _streams: dict[tuple[int, str], Stream] = field(default_factory=dict)
    _distinct_streams: dict[bytes, Stream] = field(default_factory=dict)
    """Each cell is read once. It keeps a bit for each answer, and shares its stream with others."""

    @classmethod
    def read(cls, folders: Sequence[RunFolder]) -> Self:
        """Merge runs. A cell that several of them computed counts once."""
        runs = [StoredRun(folder, current_manifest(folder)) for folder in folders]
        names = _data_names(runs)
        rows = (
            row | {"run": place, "data": names[place]}
            for place, run in enumerate(runs)
            for row in _rows(run)
        )
        numbers = dict.fromkeys(["accuracy", "source_accuracy", "seconds", "memory_mb"], "float")
        numbers |= dict.fromkeys(["published", "published_mean"], "float")
        table = pd.DataFrame(rows).astype(numbers | {"n": "Int64"})
        finished_first = table.sort_values(
            "status", key=lambda status: status != "ok", kind="stable"
        )
        table = finished_first.drop_duplicates([*PLACE, "request", "selection"]).sort_index()
        # One label for two different cells would pool them in a mean.
        shown = by_shots_used(table).drop_duplicates([*PLACE, "key", "selection"])
        if table.duplicated(PLACE).any() or shown.duplicated(PLACE).any():
            where = [run.folder.path.name for run in runs]
            table["backbone"] += [f" (run {place + 1}: {where[place]})" for place in table["run"]]
        return cls(runs, table)

    def unfinished(self) -> int:
        """How many cells failed or have not run, and how many candidates failed in tuning."""
        cells = self.table[self.table["status"] != "ok"].drop_duplicates([*CELL, "split"])
        return len(cells) + sum(len(one.failures) for run in self.runs for one in run.rankings)

    def public(self) -> pd.DataFrame:
        """The rows and columns of results.csv."""
        rows = self.table.drop_duplicates([*CELL, "split", "head"])
        published = PUBLISHED if rows["published"].notna().any() else []
        segments = pd.DataFrame(list(rows["segments"])).add_prefix(SEGMENT)
        rows = rows[[*COLUMNS, *self.estimate_columns, *published]].reset_index(drop=True)
        return rows.join(segments) if len(segments.columns) else rows

    @property
    def estimate_columns(self) -> list[str]:
        """One for each monitor that estimates accuracy."""
        return [name for name in self.table.columns if name.startswith(ESTIMATE)]

    def write_csv(self, path: Path) -> None:
        """Write results.csv."""
        write_csv(self.public(), path)

    def method_use(self, row: Row) -> str:
        """The name in the registry of a finished row's method."""
        methods = self.runs[row["run"]].manifest["methods"]
        return str(methods[f"{row['method']} {row['selected']}".strip()]["use"])

    def method_class(self, row: Row) -> type[Method] | None:
        """That of a finished row's method, unless its plugin is gone."""
        try:
            return registry.find("method", self.method_use(row)).load()
        except ZooError:
            return None

    def hits(self, row: Row) -> pd.Series:
        """1 for each right answer of a finished row and else 0, in order, by image number.

        Of a row that names a `segment`, only those on its images.
        """
        stream, place = self.stream(row), (row["run"], row["key"], row["head"])
        if place not in self._bits:
            folder = self.runs[row["run"]].folder
            predicted, labels = (folder.arrays(row["key"], k) for k in ("prediction/", "label/"))
            heads = list(labels) if row["head"] == "pair" else [row["head"]]
            right = np.logical_and.reduce([predicted[own] == labels[own] for own in heads])
            self._bits[place] = np.packbits(right)
        hits = np.unpackbits(self._bits[place], count=len(stream.images)).view(np.int8)
        if "segment" not in row:
            return pd.Series(hits, stream.images)
        is_own = stream.segments == stream.names.index(row["segment"])
        return pd.Series(hits[is_own], stream.images[is_own])

    def stream(self, row: Row) -> Stream:
        """That of a finished row."""
        if (place := (row["run"], row["key"])) not in self._streams:
            folder = self.runs[row["run"]].folder
            images, stored = folder.images(row["key"]), folder.arrays(row["key"], "segment")
            segments = stored.get("", np.zeros(len(images), np.int8))
            names = stored["_names"].tolist() if stored else [""]
            content = sha1(images.tobytes() + segments.tobytes() + repr(names).encode()).digest()
            stream = Stream(pd.Index(images), segments, names)
            self._streams[place] = self._distinct_streams.setdefault(content, stream)
        return self._streams[place]


def by_shots_used(table: pd.DataFrame) -> pd.DataFrame:
    """The rows, with 0 `shots` for a method that took no support set."""
    return table.assign(shots=table["shots"].where(table["labelled"], 0))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table, with text that a spreadsheet would run marked as text."""
    rows = table.astype(object).where(table.notna(), "").itertuples(index=False)
    write(path, csv_line(table.columns) + b"".join(map(csv_line, rows)))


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
    for place, planned in enumerate(manifest["cells"]):
        cell, failure = _with_winner(planned, run)
        result = run.folder.result(cell["key"]) if cell["key"] else None
        if cell["key"] and not result:
            failure = run.folder.failure(cell["key"])
        shift = manifest["shifts"][cell["shift"]]
        row = cell | shared | _protocol(cell["holdout"], manifest)
        row |= {
            "planned": place,
            "level": shift["level"],
            "setting": shift["setting"],
            "shift_use": shift["use"].rpartition(":")[2],
            "status": "ok" if result else "failed" if failure else "missing",
            "error": failure or "",
        }
        for head in manifest["heads"]:
            yield row | {
                "head": head,
                "accuracy": result.accuracy[head] if result else None,
                "source_accuracy": result.source_accuracy.get(head) if result else None,
                "n": result.n if result else None,
                "seconds": round(result.seconds, 3) if result else None,
                "memory_mb": result.memory and round(result.memory / 1e6) if result else None,
                "explanation": result.explanation if result else "",
                **_segments(result, head),
                **_published(planned.get("published") if head == "class" else None),
                **(_estimates(run, cell["key"]) if result and head == "class" else {}),
            }


def _segments(result: Result | None, head: str) -> dict[str, Any]:
    """The accuracy on each of a stream's several shifts, and whether they differ in size."""
    segments = result.segments if result else {}
    sizes = [own["n"] for own in segments.values()] or [0]
    return {
        "segments": {name: own["accuracy"][head] for name, own in segments.items()},
        "is_uneven": max(sizes) - min(sizes) > 1,
    }


def _published(record: Mapping[str, Any] | None) -> dict[str, Any]:
    found = Published(**record) if record else Published("")
    return {
        "published": found.accuracy,
        "published_segments": found.segments,
        "published_mean": found.mean,
        "published_source": found.source,
    }


def _estimates(run: StoredRun, key: str) -> dict[str, float | None]:
    """Each monitor's estimate for a finished cell, and the ends of its interval."""
    columns: dict[str, float | None] = {}
    for place, monitor in enumerate(run.manifest["monitors"]):
        name, report = monitor["label"], run.folder.report(key, place)
        if report.accuracy is not None:
            columns[ESTIMATE + name] = report.accuracy
            columns |= {f"low:{name}": report.low, f"high:{name}": report.high}
    return columns


def _with_winner(cell: dict[str, Any], run: StoredRun) -> tuple[dict[str, Any], str | None]:
    """The cell as tuning completed it, and the reason if tuning failed."""
    cell = cell | {"selected": ""}
    if "candidates" not in cell:
        return cell, None
    ranking, candidates = run.rankings[cell.pop("selected_by")], cell.pop("candidates")
    if ranking.winner:
        return cell | candidates[ranking.winner] | {"selected": ranking.winner}, None
    if ranking.is_complete:
        return cell, f"Every candidate failed in tuning. {next(iter(ranking.failures.values()))}"
    return cell, None


def _protocol(holdout: str, manifest: Mapping[str, Any]) -> dict[str, str]:
    """Holdouts that differ only in a swept `domain` are one protocol, with a column for each."""
    described = manifest["holdouts"].get(holdout, {"name": holdout, "swept": {}})
    swept = dict(described["swept"])
    domain = swept.pop("domain", "")
    words = [described["name"], *(f"{option}={value}" for option, value in swept.items())]
    return {"protocol": " ".join(words), "domain": str(domain)}
