"""Whether a support set looks new, for `surprise_plus`. Its figures rest on this test.

Each image gets 30 statistics of its brightness, colour and detail at three scales. Another mix
of classes moves their mean too, but only within the convex hull of the classes' own means. What
lies outside that hull is a change of appearance.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor
from torch.nn.functional import avg_pool2d

from zoo import Batch, Labelled
from zoo_builtin.nn.portable import average_pool
from zoo_builtin.stats.stored import flattened, group_of

SCALES = 3
GREY_LEVEL = 1 / 255
NOISE_FLOOR = 0.05
"""Whitening adds the square of this to each variance, so that no constant statistic blows up."""
TOLERANCE = 0.04
"""The squared distance from the hull that other content alone can cause."""
SAMPLING_MARGIN = 3.5
"""A change must also exceed this many times the squared distance that sampling causes."""


def measure(images: Tensor) -> Tensor:
    """(N, 30) statistics of [0, 1] images: six levels, then the logarithms of 24 amplitudes."""
    red, green, blue = images.unbind(1)
    x = torch.stack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue], 1)
    grey = x[:, 0].flatten(1)
    levels = [x.mean((2, 3)), grey.amin(1, True), grey.amax(1, True)]
    levels.append(average_pool(x[:, :1], 4)[..., ::3, ::3].mean((2, 3)))  # The four corners.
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
class ImageStatistics:
    """How the source's image statistics are distributed.

    An image's *point* is its statistics, whitened so that 95% of the source's lie within radius
    1, and then clipped to that radius, so that no single image moves a mean far.
    """

    centre: np.ndarray
    whitening: np.ndarray
    class_means: np.ndarray
    """The mean point of each class that the source has."""
    variance: np.ndarray
    """The mean squared distance of a point from its class's mean."""

    @classmethod
    def of(cls, source: Labelled) -> Self:
        """Measure labelled source images."""
        raw, labels = _measured(source.batch), source.labels["class"].cpu().numpy()
        centre = raw.mean(0)
        whitening = whitening_for(raw - centre, raw, NOISE_FLOOR)
        points = clipped((raw - centre) @ whitening)
        present, members = np.unique(labels, return_inverse=True)
        means = np.stack([points[labels == label].mean(0) for label in present])
        return cls(
            centre, whitening, means, np.array(np.square(points - means[members]).sum(1).mean())
        )

    def points(self, batch: Batch) -> np.ndarray:
        """Each image's point."""
        return clipped((_measured(batch) - self.centre) @ self.whitening)

    def differ(self, points: np.ndarray) -> bool:
        """Whether these n points differ in appearance from the source.

        They do if the vector r from the nearest mix of its classes to their mean has
        |r|^2 > TOLERANCE + SAMPLING_MARGIN * variance / n.
        """
        residual = beyond_hull(points.mean(0), self.class_means)
        limit = TOLERANCE + SAMPLING_MARGIN * self.variance / len(points)
        return bool(np.square(residual).sum() > limit)

    def stored(self) -> dict[str, Tensor]:
        """As tensors, for a calibration."""
        return flattened(statistics={n: torch.tensor(a).float() for n, a in vars(self).items()})

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """The inverse of `stored`."""
        return cls(**{name: t.cpu().numpy() for name, t in group_of(stored, "statistics").items()})


def whitening_for(centred: np.ndarray, variation: np.ndarray, floor: float) -> np.ndarray:
    """A matrix that whitens the rows of `variation`, with floor^2 added to each variance.

    It is scaled so that 95% of the rows of `centred` come to lie within radius 1.
    """
    values, vectors = np.linalg.eigh(np.cov(variation.T, ddof=0))
    whitening = vectors / np.sqrt(values + floor**2)
    return whitening / max(np.quantile(np.linalg.norm(centred @ whitening, axis=1), 0.95), 1)


def beyond_hull(point: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """The vector to the point from the nearest mix of the vertices."""
    heavy = 10.0  # A heavily weighted row makes the shares sum to 1.
    rows = np.vstack([vertices.T, np.full(len(vertices), heavy)])
    return point - nnls(rows, [*point, heavy], maxiter=100 * len(vertices))[0] @ vertices


def clipped(points: np.ndarray) -> np.ndarray:
    """The points, with those beyond radius 1 moved onto it."""
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1)


def _measured(batch: Batch) -> np.ndarray:
    parts = [batch] if len(batch) <= 64 else batch.split(64)  # A whole batch keeps its images.
    return torch.cat([measure(part.images) for part in parts]).cpu().double().numpy()
