"""Tell a change in how images look from a change in what they show.

An image's *look* is a few dozen statistics of its brightness, colour and detail at each scale.
Another mix of classes moves their mean too, but only within the hull of the classes' own means.
What lies outside that hull is a change of appearance.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

from zoo import Batch, Labelled

SCALES = 3
GREY_LEVEL = 1 / 255
FINEST = 0.05
"""Differences in a statistic count as noise below this, however constant the source is."""
TOLERANCE, NOISE = 0.04, 3.5
"""A squared distance that other content can cause, and a multiple of what sampling causes."""


def describe(images: Tensor) -> Tensor:
    """(N, statistics) for [0, 1] images. Amounts are logarithms."""
    red, green, blue = images.unbind(1)
    x = torch.stack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue], 1)
    grey = x[:, 0].flatten(1)
    levels = [x.mean((2, 3)), grey.amin(1, True), grey.amax(1, True)]
    levels.append(adaptive_avg_pool2d(x[:, :1], 4)[..., ::3, ::3].mean((2, 3)))  # The corners.
    amounts = [(x - levels[0][..., None, None]).abs().mean((2, 3))]
    for scale in range(SCALES):
        down, across = x.diff(dim=2), x.diff(dim=3)
        details = [d.abs().flatten(2) for d in (down, across, down.diff(dim=3))]
        amounts += [detail[:, :1].mean(2) for detail in details]
        amounts += [details[0][:, 1:].mean(2) + details[1][:, 1:].mean(2)]
        # Edges are a few large differences, and noise is many small ones.
        amounts += [details[2][:, :1].sqrt().mean(2).square(), details[2][:, :1].amax(2)]
        x = avg_pool2d(x, 2) if scale < SCALES - 1 else x
    return torch.cat([3 * torch.cat(levels, 1), (torch.cat(amounts, 1) + GREY_LEVEL / 2).log()], 1)


@dataclass(frozen=True)
class Looks:
    """The source's looks. Points are whitened by them, and none lies beyond radius 1."""

    centre: np.ndarray
    whitening: np.ndarray
    classes: np.ndarray
    """The mean point of each class that the source has."""
    spread: np.ndarray
    """The mean squared distance of a point from its class's mean."""

    @classmethod
    def of(cls, source: Labelled) -> Self:
        """Measure labelled source images."""
        raw, labels = _described(source.batch), source.labels["class"].cpu().numpy()
        centre = raw.mean(0)
        values, vectors = np.linalg.eigh(np.cov(raw.T, ddof=0))
        whitening = vectors / np.sqrt(values + FINEST**2)
        whitening /= max(np.quantile(np.linalg.norm((raw - centre) @ whitening, axis=1), 0.95), 1)
        points = _clipped((raw - centre) @ whitening)
        present, members = np.unique(labels, return_inverse=True)
        classes = np.stack([points[labels == label].mean(0) for label in present])
        spread = np.square(points - classes[members]).sum(1).mean()
        return cls(centre, whitening, classes, np.array(spread))

    def points(self, batch: Batch) -> np.ndarray:
        """Each image's point."""
        return _clipped((_described(batch) - self.centre) @ self.whitening)

    def strangeness(self, batch: Batch) -> np.ndarray:
        """Each image's distance from the source's mean look."""
        return np.linalg.norm((_described(batch) - self.centre) @ self.whitening, axis=1)

    def unexplained(self, points: np.ndarray) -> np.ndarray:
        """The way from the nearest mix of the source's classes to these points' mean."""
        mean, heavy = points.mean(0), 10.0  # A heavy row makes the shares sum to 1.
        rows = np.vstack([self.classes.T, np.full(len(self.classes), heavy)])
        return mean - nnls(rows, [*mean, heavy])[0] @ self.classes

    def excess(self, points: np.ndarray, others: np.ndarray | None = None) -> float:
        """How unlike the source's, or `others`, these points look. Above 1, they are changed."""
        way, noise = self.unexplained(points), 1 / len(points)
        if others is not None:
            way, noise = way - self.unexplained(others), noise + 1 / len(others)
        return float(way @ way / (TOLERANCE + NOISE * self.spread * noise))

    def stored(self) -> dict[str, Tensor]:
        """As tensors, for a method's calibration."""
        return {f"looks/{name}": torch.tensor(array).float() for name, array in vars(self).items()}

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """The inverse of `stored`."""
        return cls(*(stored[f"looks/{name}"].cpu().numpy() for name in cls.__dataclass_fields__))


def _described(batch: Batch) -> np.ndarray:
    parts = [batch] if len(batch) <= 64 else batch.split(64)
    return torch.cat([describe(part.images) for part in parts]).cpu().double().numpy()


def _clipped(points: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1)
