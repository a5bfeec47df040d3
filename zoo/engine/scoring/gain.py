"""What adapting gained: the difference of two models' accuracies on the same images."""

from dataclasses import dataclass

import numpy as np

from zoo.engine.scoring.intervals import Interval, Z

ESTIMATE_ERROR = 0.35
"""Nine estimated gains in ten are off by less than this share of the answers that changed."""
ESTIMATE_WORTH = 6
"""Beside labels, the estimate counts as this many labelled images whose answer changed."""


@dataclass(frozen=True)
class Gain:
    """From -1 to 1, with its 90% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.value:+.1f} points ({self.ends})"

    @property
    def ends(self) -> str:
        """In points, as in `-0.4 to +3.1`."""
        return f"{100 * self.low:+.1f} to {100 * self.high:+.1f}"

    def scaled(self, share: float) -> "Gain":
        """The gain on all images, if this is that on a share of them and the rest have none."""
        return Gain(*(float(share * end) for end in (self.value, self.low, self.high)))

    def added_to(self, accuracy: Interval) -> Interval:
        """The accuracy after this gain. The two errors are taken as independent."""
        value = min(max(accuracy.value + self.value, 0), 1)
        margin = float(np.hypot(accuracy.high - accuracy.low, self.high - self.low) / 2)
        return Interval(value, max(value - margin, 0), min(value + margin, 1))


def measured_gain(differences: np.ndarray, count: float) -> Gain:
    """From labelled images, each +1 if won, -1 if lost and else 0, that are worth `count`."""
    # Half a win and half a loss keep the interval open when few answers changed.
    variance = (np.square(differences).sum() + 1) / (len(differences) + 2) - differences.mean() ** 2
    return _within(differences.mean(), Z * np.sqrt(max(variance, 0.5 / (count + 2)) / count), 1)


def estimated_gain(estimate: float, changed: float, differences: np.ndarray) -> Gain:
    """From an estimate, the share of all answers that changed, and any labels.

    Only a changed answer can be won or lost, so the gain is `changed` times the net share of wins
    among those. `differences` has +1, -1 or 0 for each labelled image whose answer changed.
    """
    if not changed:
        return Gain(0, 0, 0)
    weight = ESTIMATE_WORTH + len(differences)
    net = (ESTIMATE_WORTH * np.clip(estimate / changed, -1, 1) + differences.sum()) / weight
    margin = min(ESTIMATE_ERROR, Z * np.sqrt(0.7 / weight))
    return _within(changed * net, changed * margin, changed)


def _within(value: float, margin: float, limit: float) -> Gain:
    return Gain(float(value), float(max(value - margin, -limit)), float(min(value + margin, limit)))
