"""Each method's gain over the baseline, with a paired interval, and what it costs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from zoo.report.results import Results
from zoo.report.tables import HARM, SETTING, grouped, marked

DRAW = ["shift", "seed", "repeat"]


@dataclass(frozen=True)
class Gain:
    """One method's class accuracy against the baseline's, over a setting's shifts."""

    method: str
    accuracy: float
    gain: float
    margin: float | None
    """Half the 95% interval."""
    worst: float
    worst_shift: str
    milliseconds: float
    """For each image."""
    megabytes: float
    privileged: bool

    @property
    def harms(self) -> bool:
        """Whether it falls clearly below the baseline on some shift."""
        return bool(self.worst <= -HARM)

    @property
    def interval(self) -> str:
        """In points."""
        if self.margin is None:
            return ""
        return f"{100 * (self.gain - self.margin):+.1f} to {100 * (self.gain + self.margin):+.1f}"


@dataclass(frozen=True)
class Comparison:
    """The methods of one setting that finished all their cells, the best first."""

    title: str
    baseline: str
    shifts: int
    gains: list[Gain]
    unfinished: list[str]

    def finding(self) -> str:
        """What a reader should take away."""
        others = [g for g in self.gains if g.method != self.baseline]
        better = [g for g in others if g.gain > (g.margin or 0)]
        where = f"over {self.shifts} shifts" if self.shifts > 1 else "on this shift"
        if best := next((g for g in better if not g.privileged), None):
            interval = f" (95% interval {best.interval})" if best.interval else ""
            aside = "Oracles aside, " * (best is not better[0])
            sentences = [
                f"{aside}{best.method} does best {where}: {100 * best.gain:.1f} points "
                f"above {self.baseline}{interval}."
            ]
        else:
            subject = "Only an oracle" if better else "No method"
            sentences = [f"{subject} is clearly better than {self.baseline} {where}."]
        if harmful := [g.method for g in others if g.harms]:
            sentences.append(f"Worse than {self.baseline} on some shift: {', '.join(harmful)}.")
        return " ".join(sentences)

    def rows(self) -> list[list[str]]:
        """As a table, with its header."""
        header = [
            "method",
            "accuracy",
            "gain",
            "95% interval",
            "worst gain",
            "on",
            "ms/image",
            "MB",
        ]
        body = []
        for g in self.gains:
            worst = f"{'↓' * g.harms}{100 * g.worst:+.1f}"
            against = [f"{100 * g.gain:+.1f}", g.interval, worst, g.worst_shift]
            costs = [f"{g.milliseconds:.2f}", "" if np.isnan(g.megabytes) else f"{g.megabytes:.0f}"]
            against = [""] * 4 if g.method == self.baseline else against
            body.append([g.method, f"{100 * g.accuracy:.1f}", *against, *costs])
        return [header, *body]


def comparisons(results: Results) -> Iterator[Comparison]:
    """One for each setting that has a finished baseline and another method."""
    for title, rows in grouped(results.table[results.table["head"] == "class"], SETTING):
        baseline = next(iter(rows["baseline"].dropna()), "")
        reference = rows[rows["method"] == baseline].set_index(DRAW, drop=False)
        if reference.empty or (reference["status"] != "ok").any() or rows["method"].nunique() < 2:
            continue
        against = {draw: results.hits(row) for draw, row in reference.to_dict("index").items()}
        gains, unfinished = [], []
        for method, own in rows.groupby("method", sort=False):
            own = own.set_index(DRAW, drop=False)
            if (own["status"] == "ok").all() and set(own.index) == set(reference.index):
                hits = {draw: results.hits(row) for draw, row in own.to_dict("index").items()}
                if all(hits[draw].index.equals(against[draw].index) for draw in hits):
                    gains.append(_gain(own, {d: hits[d].astype(float) - against[d] for d in hits}))
                    continue
            unfinished.append(str(method))
        ordered = sorted(gains, key=lambda gain: -gain.gain)
        yield Comparison(title, baseline, rows["shift"].nunique(), ordered, unfinished)


def _gain(rows: pd.DataFrame, differences: dict[object, pd.Series]) -> Gain:
    means = pd.Series([difference.mean() for difference in differences.values()], rows.index)
    by_shift = means.groupby(level="shift", sort=False).mean()
    return Gain(
        method=marked(rows),
        accuracy=rows["accuracy"].mean(),
        gain=means.mean(),
        margin=_margin(list(differences.values()), means),
        worst=by_shift.min(),
        worst_shift=str(by_shift.idxmin()),
        milliseconds=1e3 * rows["seconds"].sum() / rows["n"].sum(),
        megabytes=rows["memory_mb"].max(),
        privileged=bool(rows["oracle"].any()),
    )


def _margin(differences: list[pd.Series], means: pd.Series) -> float | None:
    """Both sources of chance: which test images there are, and the seeds or else the repeats.

    An image counts once, in however many streams it comes. Degrees of freedom are Satterthwaite's.
    """
    shares = pd.concat((own - own.mean()) / len(own) for own in differences) / len(differences)
    by_image = shares.groupby(level=0).sum()
    parts = [(float(by_image.pow(2).sum()), len(by_image) - 1)]
    draws = max(
        (means.groupby(level=level).mean() for level in ("seed", "repeat")),
        key=lambda d: len(d) > 1,
    )
    if len(draws) > 1:
        parts.append((draws.to_numpy().var(ddof=1) / len(draws), len(draws) - 1))
    variance = sum(part for part, _ in parts)
    if variance < 1e-12 or len(by_image) < 2:
        return None
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    return float(stdtrit(freedom, 0.975) * variance**0.5)
