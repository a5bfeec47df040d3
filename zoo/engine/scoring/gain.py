"""What adapting gained: the difference of two models' accuracies on the same images."""

from dataclasses import dataclass

import numpy as np

from zoo.engine.scoring.intervals import Z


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


def measured_gain(differences: np.ndarray, count: float) -> Gain:
    """From labelled images, each +1 if won, -1 if lost and else 0, that are worth `count`."""
    # Half a win and half a loss keep the interval open when few answers changed.
    variance = (np.square(differences).sum() + 1) / (len(differences) + 2) - differences.mean() ** 2
    return _within(differences.mean(), Z * np.sqrt(max(variance, 0.5 / (count + 2)) / count), 1)


def _within(value: float, margin: float, limit: float) -> Gain:
    return Gain(float(value), float(max(value - margin, -limit)), float(min(value + margin, limit)))
