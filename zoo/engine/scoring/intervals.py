"""A figure with its 90% interval, and the ways to get one."""

from dataclasses import dataclass

import numpy as np

Z = 1.645
"""Nine tenths of a normal distribution lie within this many deviations."""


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


def _clipped(value: float, low: float, high: float) -> Interval:
    return Interval(float(value), float(np.clip(low, 0, value)), float(np.clip(high, value, 1)))
