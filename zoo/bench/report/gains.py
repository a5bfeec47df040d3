"""Each method's gain over the baseline, and what it costs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from zoo.bench.report.costs import SHARING_NOTE, milliseconds, pass_milliseconds
from zoo.bench.report.intervals import (
    ByDraw,
    Estimate,
    accuracy,
    difference,
    hits_by_draw,
    means_by_seed,
    subtract,
)
from zoo.bench.report.results import Results, Row
from zoo.bench.report.score_table import HARM_LEGEND
from zoo.bench.report.scores import beats, harms, unit_of
from zoo.bench.report.settings import (
    ACCESS_LEGEND,
    SETTING,
    STREAM,
    Access,
    access_of,
    baseline_of,
    explain_marks,
    group_rows,
    grouped,
    like_with_like,
    row_label,
)
from zoo.bench.report.tables import stream_names
from zoo.pages.markup import Entry, Sheet

HEADER = ["method", "accuracy", "gain", "worst gain", "on", "ms/image", "MB"]
NOTES = [
    "gains are in points of class accuracy, averaged over the streams",
    "the worst gain is that on a single shift",
    SHARING_NOTE,
    "MB is the peak of memory beyond the loaded model and images, and counts shared work once",
]


@dataclass(frozen=True)
class Gain:
    """One method's class accuracy against the baseline's, over a setting's streams."""

    method: str
    access: Access
    accuracy: Estimate
    overall: Estimate
    worst: Estimate
    worst_shift: str
    harms: bool
    """Whether it is worse than the baseline on some shift, by that shift's own interval."""
    milliseconds: float
    """For each image."""
    megabytes: float
    oracle: bool
    is_baseline: bool = False
    seeds: Sequence[float] = ()
    """The gain of each seed or else repeat, if there are several."""
    accuracy_seeds: Sequence[float] = ()
    worst_seeds: Sequence[float] = ()
    """Likewise."""
    best_cell: Row = field(default_factory=dict)
    """The first on the stream on which it gains most."""

    def figures(self) -> dict[str, float]:
        """Its accuracy and gains in percent, each with the ends of its interval."""
        against = {} if self.is_baseline else {"gain": self.overall, "worst gain": self.worst}
        return {
            f"{kind}{name}": 100 * value
            for name, one in ({"accuracy": self.accuracy} | against).items()
            for kind, value in (("", one.mean), ("low:", one.low), ("high:", one.high))
        }

    def row(self) -> list[str]:
        """Its entries under `HEADER`."""
        worst = _entry(self.worst, "+.1f", self.worst_seeds, "↓" if self.worst.is_worse else "")
        against = [_entry(self.overall, "+.1f", self.seeds), worst, self.worst_shift]
        return [
            self.method,
            _entry(self.accuracy, ".1f", self.accuracy_seeds),
            *([""] * len(against) if self.is_baseline else against),
            f"{self.milliseconds:.2f}",
            "" if np.isnan(self.megabytes) else f"{self.megabytes:.0f}",
        ]


def _entry(one: Estimate, form: str, seeds: Sequence[float], mark: str = "") -> Entry:
    mean, low, high, *each = (f"{100 * v:{form}}" for v in (one.mean, one.low, one.high, *seeds))
    return Entry(mark + mean, (low, high), each)


@dataclass(frozen=True)
class Comparison:
    """The methods of one setting that finished all their cells: the best first, oracles last."""

    title: str
    baseline: str
    shifts: int
    gains: list[Gain]
    unfinished: Sequence[str] = ()
    close: Sequence[str] = ()
    """The methods that the leader does not clearly beat."""
    unit: str = "seed"

    @property
    def leader(self) -> Gain | None:
        """Of the methods that clearly beat the baseline, the one that gains most."""
        return _leader(self.gains)

    def sheet(self) -> Sheet:
        """As a table."""
        access = {gain.method: gain.access for gain in self.gains}
        notes = [*NOTES, *[HARM_LEGEND] * any(gain.worst.is_worse for gain in self.gains)]
        notes += [ACCESS_LEGEND] * (len(set(access.values())) > 1)
        notes += explain_marks(list(access))
        if self.unfinished:
            notes.append(f"left out as unfinished: {', '.join(self.unfinished)}")
        rows = [HEADER, *grouped([gain.row() for gain in self.gains], access)]
        return Sheet(f"{self.title}, against {self.baseline}", rows, notes, self._records())

    def _records(self) -> list[list[object]]:
        table = pd.DataFrame(
            {"method": gain.method, "sees": gain.access.heading.lower()}
            | gain.figures()
            | {"on": gain.worst_shift, "ms/image": gain.milliseconds, "MB": gain.megabytes}
            for gain in self.gains
        ).round(4)
        return [list(table.columns), *table.astype(object).fillna("").to_numpy().tolist()]


def comparisons(results: Results) -> Iterator[Comparison]:
    """One for each setting that has a finished baseline and another method."""
    table = like_with_like(results.table[results.table["head"] == "class"])
    for title, rows in group_rows(table, SETTING):
        reference = rows[rows["method"] == baseline_of(rows)]
        if len(reference) and (reference["status"] == "ok").all() and rows["method"].nunique() > 1:
            yield _compare(results, title, rows, reference)


def _compare(
    results: Results, title: str, rows: pd.DataFrame, reference: pd.DataFrame
) -> Comparison:
    names, access = stream_names(results, rows), access_of(rows)
    against = hits_by_draw(results, reference.to_dict("records"))
    against_by_shift = _by_shift(results, reference, names)
    one_pass = pass_milliseconds(results, rows)
    answers: dict[str, ByDraw] = {}
    gains, unfinished = [], []
    for method, own in rows.groupby("method", sort=False):
        hits = answers[row_label(own)] = hits_by_draw(results, own.to_dict("records"))
        differences = subtract(hits, against)
        if not len(differences) == len(own) == len(against):
            unfinished.append(str(method))
            continue
        by_shift = _by_shift(results, own, names)
        changes = {name: subtract(by_shift[name], base) for name, base in against_by_shift.items()}
        worst = min(changes, key=lambda name: np.mean(means_by_seed(changes[name])))
        gain = Gain(
            method=row_label(own),
            access=access[str(method)],
            accuracy=accuracy(hits),
            overall=difference(differences),
            worst=difference(changes[worst]),
            worst_shift=worst,
            harms=any(harms(by_shift[name], base) for name, base in against_by_shift.items()),
            milliseconds=milliseconds(own, least=one_pass),
            megabytes=own["memory_mb"].max(),
            oracle=bool(own["oracle"].any()),
            is_baseline=method == baseline_of(rows),
            seeds=_seeds(differences),
            accuracy_seeds=_seeds(hits),
            worst_seeds=_seeds(changes[worst]),
            best_cell=_best_cell(own, reference),
        )
        gains.append(gain)
    gains.sort(key=lambda gain: (gain.oracle, -gain.overall.mean))
    close = []
    if leader := _leader(gains):
        rivals = (gain.method for gain in gains if gain is not leader and not gain.oracle)
        close = [rival for rival in rivals if not beats(answers[leader.method], answers[rival])]
    baseline = row_label(reference)
    return Comparison(title, baseline, len(names), gains, unfinished, close, unit_of(rows))


def _seeds(values: ByDraw) -> Sequence[float]:
    means = means_by_seed(values)
    return means if len(means) > 1 else ()


def _best_cell(rows: pd.DataFrame, reference: pd.DataFrame) -> Row:
    own, baseline = (one.groupby(STREAM)["accuracy"].mean() for one in (rows, reference))
    return rows.groupby(STREAM).get_group((own - baseline).idxmax()).iloc[0].to_dict()


def _leader(gains: Sequence[Gain]) -> Gain | None:
    return next((gain for gain in gains if gain.overall.is_better and not gain.oracle), None)


def _by_shift(
    results: Results, rows: pd.DataFrame, names: Mapping[tuple[object, ...], str]
) -> dict[str, ByDraw]:
    """One method's hits on each stream or, in a stream of several shifts, on each of those."""
    parts: dict[str, list[Row]] = {}
    for row in rows.to_dict("records"):
        stream = names[tuple(row[key] for key in STREAM)]
        for segment in row["segments"]:
            name = segment if len(names) == 1 else f"{stream}: {segment}"
            parts.setdefault(name, []).append(row | {"segment": segment})
        if not row["segments"]:
            parts.setdefault(stream, []).append(row)
    return {name: hits_by_draw(results, own) for name, own in parts.items()}
