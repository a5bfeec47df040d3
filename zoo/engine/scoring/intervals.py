"""A figure with its 90% interval, and the ways to get one."""

from dataclasses import dataclass

import numpy as np

Z = 1.645
"""Nine tenths of a normal distribution lie within this many deviations."""
CONFLICT = 2.0
"""An estimate this many deviations from what the labels show is set aside."""


@dataclass(frozen=True)
class Interval:
    """A share, from 0 to 1."""

    value: float
    low: float
    high: float

    @property
    def deviation(self) -> float:
        """That of a normal distribution with an interval as wide."""
        return max((self.high - self.low) / (2 * Z), 1e-6)

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.ends})"

    @property
    def ends(self) -> str:
        """As in `61% to 78%`."""
        return f"{self.low:.0%} to {self.high:.0%}"


def effective_count(scenes: np.ndarray) -> float:
    """How many independent images these are worth, if those of one scene are all alike."""
    sizes = np.unique(scenes, return_counts=True)[1]
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def wilson(share: float, count: float) -> Interval:
    """Wilson's score interval for a share of this many independent images."""
    centre = (share * count + Z**2 / 2) / (count + Z**2)
    margin = Z * np.sqrt(share * (1 - share) * count + Z**2 / 4) / (count + Z**2)
    return _clipped(share, centre - margin, centre + margin)


def measured(hits: np.ndarray, scenes: np.ndarray) -> Interval:
    """The share of right answers."""
    return wilson(float(hits.mean()), effective_count(scenes))


def mean_of(shares: list[Interval]) -> Interval:
    """The mean of independent shares, by adding the squares of their margins on each side."""
    values, lows, highs = np.array([(one.value, one.low, one.high) for one in shares]).T
    below, above = (np.linalg.norm(ends - values) / len(shares) for ends in (lows, highs))
    return _clipped(values.mean(), values.mean() - below, values.mean() + above)


def prediction_powered(hits: np.ndarray, expected: np.ndarray, others: np.ndarray) -> Interval:
    """Accuracy from n random labelled images, sharpened by N unlabelled ones.

    `expected` is an estimator's chance f that each labelled image is right, and `others` is that
    for the rest. With y the hits, the figure is mean(y) + w (mean(others) - mean(f)), where
    w = cov(y, f) / ((1 + n / N) var f) within [0, 1]. Angelopoulos et al., PPI++, 2023.
    """
    n, y = len(hits), hits.astype(float)
    variance = np.concatenate([expected, others]).var()
    if n < 2 or not len(others) or variance < 1e-9 or not y.var():
        return wilson(float(y.mean()), n)
    weight = np.clip(np.cov(y, expected)[0, 1] / ((1 + n / len(others)) * variance), 0, 1)
    value = np.clip(y.mean() + weight * (others.mean() - expected.mean()), 0, 1)
    left = (y - weight * expected).var() + weight**2 * variance * n / len(others)
    # The variance that is left makes the labels worth more. A few labels can flatter that gain.
    return wilson(float(value), n / np.clip(left / y.var(), 0.5, 1))


def together(labelled: Interval, estimate: Interval) -> Interval | None:
    """Both, each weighted by its precision. None if they contradict each other."""
    gap = labelled.value - estimate.value
    # Only the labels' margin on the estimate's side counts: Wilson's interval is lopsided.
    facing = (labelled.value - labelled.low if gap > 0 else labelled.high - labelled.value) / Z
    if abs(gap) > CONFLICT * np.hypot(facing, estimate.deviation):
        return None
    own, other = labelled.deviation**-2, estimate.deviation**-2
    value = (own * labelled.value + other * estimate.value) / (own + other)
    margin = Z * (own + other) ** -0.5
    return _clipped(value, value - margin, value + margin)


def _clipped(value: float, low: float, high: float) -> Interval:
    return Interval(float(value), float(np.clip(low, 0, value)), float(np.clip(high, value, 1)))
