"""Each method's score on some streams: its mean, interval and seeds, and how it ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from zoo.bench.report import intervals
from zoo.bench.report.intervals import ByDraw, hits_by_draw, subtract
from zoo.bench.report.results import Results, Row
from zoo.bench.report.settings import Access, access_of, baseline_of, contenders
from zoo.pages.markup import Bold, Entry

Metric = Literal["accuracy", "error"]


def percent(accuracy: float, metric: Metric) -> float:
    """An accuracy from 0 to 1, as it is shown."""
    return 100 * (accuracy if metric == "accuracy" else 1 - accuracy)


@dataclass(frozen=True)
class Score:
    """One entry of a table."""

    mean: float | None
    interval: tuple[float, float] | None = None
    seeds: Mapping[str, float] = field(default_factory=dict)
    """The mean of each seed or else repeat, under a name such as `seed 0`."""
    finished: int = 0
    planned: int = 0
    failed: bool = False
    harm: bool = False
    best: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether all that it averages has finished."""
        return self.mean is not None and self.finished == self.planned

    def ends(self, metric: Metric) -> list[float]:
        """Those of its interval, in percent and the lower first."""
        return sorted(percent(end, metric) for end in self.interval or ())

    def __str__(self) -> str:
        return self.text("accuracy")

    def text(self, metric: Metric) -> str:
        """With its marks."""
        if self.mean is None:
            return "failed" if self.failed else "missing"
        seeds = [percent(one, metric) for one in self.seeds.values()] if len(self.seeds) > 1 else []
        deviation = np.std(seeds, ddof=1) if seeds else 0
        arrow = ("↓" if metric == "accuracy" else "↑") if self.harm else ""
        spread = f" ±{deviation:.1f}" if deviation >= 0.05 else ""
        count = f" ({self.finished}/{self.planned})" if self.finished < self.planned else ""
        return (Bold if self.best else Entry)(
            f"{arrow}{percent(self.mean, metric):.1f}{spread}{count}",
            interval=[f"{end:.1f}" for end in self.ends(metric)],
            seeds=[f"{one:.1f}" for one in seeds],
        )


def unit_of(rows: pd.DataFrame) -> str:
    """What a score's spread is over."""
    return "seed" if rows["seed"].nunique() > 1 else "repeat"


def scores(results: Results, rows: pd.DataFrame, value: str = "accuracy") -> dict[str, Score]:
    """Each method's mean of the column `value`. A draw counts if all its streams have finished.

    Only `accuracy` has an answer stored for each image, so only it has intervals and ranks.
    """
    draws: dict[str, dict[tuple[int, int], list[Row]]] = {}
    needed = ["method", "holdout", "shift", "seed", "repeat", "run", "key", "head", "status"]
    for row in rows.filter([*needed, "segment", value]).to_dict("records"):
        draws.setdefault(row["method"], {}).setdefault((row["seed"], row["repeat"]), []).append(row)
    streams = len(rows.filter(["holdout", "shift", "segment"]).drop_duplicates())
    hits: dict[str, ByDraw] = {}
    found, unit = {}, unit_of(rows)
    for method, own in draws.items():
        whole = [d for d in own.values() if sum(pd.notna(row[value]) for row in d) == streams]
        cells = [row for draw in whole for row in draw]
        if cells and value == "accuracy":
            hits[method] = hits_by_draw(results, cells)
        estimate = intervals.accuracy(hits[method]) if method in hits else None
        found[method] = Score(
            mean=_mean(cells, value) if cells else None,
            interval=(estimate.low, estimate.high) if estimate else None,
            seeds={
                f"{unit} {number}": _mean([row for row in cells if row[unit] == number], value)
                for number in sorted({row[unit] for row in cells})
            },
            finished=len(whole),
            planned=len(own),
            failed=any(row["status"] == "failed" for draw in own.values() for row in draw),
        )
    ranked = contenders(rows)
    means = {m: one.mean or 0 for m, one in found.items() if one.is_whole and m in ranked}
    best = _best({m: hits[m] for m in sorted(means, key=means.__getitem__) if m in hits}, rows)
    baseline = hits.get(baseline_of(rows), {})
    return {
        method: replace(one, best=method in best, harm=harms(hits.get(method, {}), baseline))
        for method, one in found.items()
    }


def beats(own: ByDraw, other: ByDraw) -> bool:
    """Whether the paired interval of one method's lead over another lies above zero."""
    lead = subtract(own, other)
    return bool(lead) and intervals.difference(lead).is_better


def harms(own: ByDraw, baseline: ByDraw) -> bool:
    """Whether it is clearly worse than the baseline. Only a loss needs an interval."""
    gain = subtract(own, baseline)
    is_loss = bool(gain) and np.mean([one.to_numpy().mean() for one in gain.values()]) < 0
    return bool(is_loss) and intervals.difference(gain).is_worse


def _mean(cells: Sequence[Row], value: str) -> float:
    return sum(row[value] for row in cells) / len(cells)


def _best(ascending: Mapping[str, ByDraw], rows: pd.DataFrame) -> set[str]:
    """The methods that clearly beat every other that may see no more than they do."""
    access, best = access_of(rows), set()
    for most in Access:
        top, *rivals = [m for m in reversed(list(ascending)) if access[m] <= most] or [""]
        leads = (beats(ascending[top], ascending[rival]) for rival in rivals)
        if rivals and access[top] == most and all(leads):
            best.add(top)
    return best
