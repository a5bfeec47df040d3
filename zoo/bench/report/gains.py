"""Each method's gain over the baseline, and what it costs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zoo.bench.report.intervals import (
    LEAST_HARM,
    ByDraw,
    Difference,
    estimate,
    hits_by_draw,
    subtract,
)
from zoo.bench.report.results import Results
from zoo.bench.report.scores import HARM_LEGEND
from zoo.bench.report.settings import (
    SETTING,
    STREAM,
    baseline_of,
    explain_marks,
    group_rows,
    like_with_like,
    row_label,
)
from zoo.bench.report.tables import stream_names
from zoo.pages.markup import Sheet

HEADER = ["method", "accuracy", "gain", "95% interval", "worst gain", "on", "ms/image", "MB"]


@dataclass(frozen=True)
class Gain:
    """One method's class accuracy against the baseline's, over a setting's shifts."""

    method: str
    accuracy: float
    overall: Difference
    worst: Difference
    worst_shift: str
    harms: bool
    """Whether it is worse than the baseline on some shift, by that shift's own interval."""
    milliseconds: float
    """For each image."""
    megabytes: float
    oracle: bool
    is_baseline: bool = False

    @property
    def interval(self) -> str:
        """In points."""
        mean, margin = self.overall.mean, self.overall.margin
        return f"{100 * (mean - margin):+.1f} to {100 * (mean + margin):+.1f}" if margin else ""

    def row(self) -> list[str]:
        """Its entries under `HEADER`."""
        worst = f"{'↓' if self.worst.is_worse else ''}{100 * self.worst.mean:+.1f}"
        against = [f"{100 * self.overall.mean:+.1f}", self.interval, worst, self.worst_shift]
        return [
            self.method,
            f"{100 * self.accuracy:.1f}",
            *([""] * len(against) if self.is_baseline else against),
            f"{self.milliseconds:.2f}",
            "" if np.isnan(self.megabytes) else f"{self.megabytes:.0f}",
        ]


@dataclass(frozen=True)
class Comparison:
    """The methods of one setting that finished all their cells: the best first, oracles last."""

    title: str
    baseline: str
    shifts: int
    gains: list[Gain]
    unfinished: list[str]

    def finding(self) -> str:
        """What a reader should take away."""
        better = [gain for gain in self.gains if gain.overall.is_better]
        where = f"over {self.shifts} shifts" if self.shifts > 1 else "on this shift"
        if best := next((gain for gain in better if not gain.oracle), None):
            interval = f" (95% interval {best.interval})" if best.interval else ""
            aside = "Oracles aside, " if any(gain.oracle for gain in better) else ""
            finding = (
                f"{aside}{best.method} does best {where}: {100 * best.overall.mean:.1f} points "
                f"above {self.baseline}{interval}."
            )
        else:
            subject = "Only an oracle" if better else "No method"
            finding = f"{subject} is clearly better than {self.baseline} {where}."
        if harmful := [gain.method for gain in self.gains if gain.harms]:
            finding += f" Worse than {self.baseline} on some shift: {', '.join(harmful)}."
        return finding

    def sheet(self) -> Sheet:
        """As a table."""
        notes = [HARM_LEGEND] if any(gain.worst.is_worse for gain in self.gains) else []
        notes += explain_marks([gain.method for gain in self.gains])
        if self.unfinished:
            notes.append(f"left out as unfinished: {', '.join(self.unfinished)}")
        rows = [HEADER, *(gain.row() for gain in self.gains)]
        return Sheet(f"{self.title}, against {self.baseline}", rows, notes)


def comparisons(results: Results) -> Iterator[Comparison]:
    """One for each setting that has a finished baseline and another method."""
    table = like_with_like(results.table[results.table["head"] == "class"])
    for title, rows in group_rows(table, SETTING):
        baseline = baseline_of(rows)
        reference = rows[rows["method"] == baseline]
        if reference.empty or (reference["status"] != "ok").any() or rows["method"].nunique() < 2:
            continue
        against = hits_by_draw(results, reference.to_dict("records"))
        names = stream_names(results, rows)
        gains, unfinished = [], []
        for method, own in rows.groupby("method", sort=False):
            differences = subtract(hits_by_draw(results, own.to_dict("records")), against)
            if len(differences) == len(own) == len(against):
                gains.append(_gain(own, differences, names, is_baseline=method == baseline))
            else:
                unfinished.append(str(method))
        gains.sort(key=lambda gain: (gain.oracle, -gain.overall.mean))
        yield Comparison(title, row_label(reference), len(names), gains, unfinished)


def _gain(
    rows: pd.DataFrame,
    differences: ByDraw,
    names: dict[tuple[object, ...], str],
    *,
    is_baseline: bool,
) -> Gain:
    streams: dict[str, ByDraw] = {}
    for draw, difference in differences.items():
        streams.setdefault(names[draw[: len(STREAM)]], {})[draw] = difference
    means = {name: np.mean([one.mean() for one in own.values()]) for name, own in streams.items()}
    worst = min(means, key=lambda name: means[name])
    losses = (streams[name] for name, mean in means.items() if mean <= -LEAST_HARM)
    return Gain(
        method=row_label(rows),
        accuracy=rows["accuracy"].mean(),
        overall=estimate(differences),
        worst=estimate(streams[worst]),
        worst_shift=worst,
        harms=any(estimate(loss).is_worse for loss in losses),
        milliseconds=1e3 * rows["seconds"].sum() / rows["n"].sum(),
        megabytes=rows["memory_mb"].max(),
        oracle=bool(rows["oracle"].any()),
        is_baseline=is_baseline,
    )
