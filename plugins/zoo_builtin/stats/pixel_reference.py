"""Rank an image among the source's, along any direction in the space of pixel statistics.

No model takes part, so training images serve as well as held-out ones, and it costs no pass.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn.functional import interpolate

from zoo import Labelled
from zoo_builtin.stats.image_statistics import beyond_hull, clipped, measure, whitening_for
from zoo_builtin.stats.looks import MEASURES, looks
from zoo_builtin.stats.stored import flattened, group_of

CHUNK = 64
LEAST_SIDE = 16
SENSOR_NOISE = (0, 0.01, 0.03)
"""The reference holds each image with each of these standard deviations, which are no shift."""
FEWEST_IN_CLASS = 10
"""Smaller classes are pooled, as their means would be mostly chance."""
NOISE_FLOOR = 0.1
"""Whitening adds the square of this to each variance."""
LEAST_P_VALUE = 0.01
"""So that a few odd images are never evidence enough."""
LOOKS = slice(len(MEASURES))
"""Where `looks` lie among the statistics."""


def pixel_statistics(images: Tensor) -> np.ndarray:
    """(N, 44): `looks`, `measure`, and eight that show compression, pixelation and exposure."""
    x = images.float().cpu()
    x = x if x.shape[-1] >= LEAST_SIDE else interpolate(x, LEAST_SIDE)
    grey, value = x.mean(1), x.amax(1).flatten(1)
    across = grey.diff(dim=2).abs()
    # The mean step from each row to the next, and from each column to the next.
    steps = torch.stack([grey.diff(dim=1).abs().mean(2), across.mean(1)], 1) + 1e-3
    at_edge = torch.arange(steps.shape[2]) % 8 == 7  # Of JPEG's blocks.
    others = [
        3 * (steps[..., at_edge].mean(2) / steps[..., ~at_edge].mean(2)).log().mean(1),
        ((steps.diff(dim=2).abs().mean(2) + 1e-3) / steps.mean(2)).log().mean(1),
        ((across < 0.5 / 255).float().mean((1, 2)) + 0.01).log(),
        ((value > 0.99).float().mean(1) + 0.01).log(),
        3 * value.amin(1),
        *3 * grey.flatten(1)[:, ::7].quantile(torch.tensor([0.05, 0.5, 0.95]), dim=1),
    ]
    return torch.cat([looks(x), measure(x), torch.stack(others, 1)], 1).double().numpy()


@dataclass(frozen=True)
class PixelReference:
    """The source's statistics. A *group* is one class at one level of sensor noise."""

    centre: np.ndarray
    whitening: np.ndarray
    """By the variation within a group, and scaled so that 95% of the source lie within radius 1."""
    group_means: np.ndarray
    residuals: np.ndarray
    """Each reference image's point, less its group's mean."""
    looks: np.ndarray
    farthest: np.ndarray
    """The largest radius of a source image."""
    spacing: np.ndarray
    """The median distance between two source images."""

    @classmethod
    def of(cls, source: Labelled) -> Self:
        """Measure labelled source images, which are in random order."""

        def noisy(x: Tensor, deviation: float) -> Tensor:
            return (255 * (x + deviation * torch.randn_like(x))).round().clamp(0, 255) / 255

        raw = np.concatenate(
            [
                pixel_statistics(noisy(part.images, deviation))
                for deviation in SENSOR_NOISE
                for part in source.batch.split(CHUNK)
            ]
        )
        labels = source.labels["class"].cpu().numpy()
        labels = np.where(np.bincount(labels)[labels] < FEWEST_IN_CLASS, -1, labels)
        present, classes = np.unique(labels, return_inverse=True)
        groups = np.concatenate([classes + len(present) * n for n in range(len(SENSOR_NOISE))])

        def means(rows: np.ndarray) -> np.ndarray:
            return np.stack([rows[groups == group].mean(0) for group in range(groups.max() + 1)])

        centre = raw.mean(0)
        whitening = whitening_for(raw - centre, raw - means(raw)[groups], NOISE_FLOOR)
        whitened = (raw - centre) @ whitening
        points, clean = clipped(whitened), whitened[: len(source)]
        group_means = means(points)
        return cls(
            centre,
            whitening,
            group_means,
            points - group_means[groups],
            raw[: len(source), LOOKS],
            np.array(np.linalg.norm(whitened, axis=1).max()),
            np.array(np.median(np.linalg.norm(clean - np.roll(clean, 1, 0), axis=1))),
        )

    def whitened(self, statistics: np.ndarray) -> np.ndarray:
        """Clipped to radius 1, these are *points*."""
        return (statistics - self.centre) @ self.whitening

    def direction_to(self, mean: np.ndarray) -> np.ndarray:
        """From the nearest mix of the groups to this mean point. No other mix leads that way."""
        return beyond_hull(mean, self.group_means)

    def z_scores(self, point: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The point's rank along each direction, as a standard normal's quantile.

        It is ranked as if it were of the group that lies furthest that way, and loses all ties.
        """
        own = directions @ point - (self.group_means @ directions.T).max(0)
        # In torch, as NumPy's own threads would go on spinning while the model runs.
        others = torch.from_numpy(directions) @ torch.from_numpy(self.residuals).T
        beyond = (others.numpy() >= own[:, None]).sum(1)
        p_values = (1 + beyond) / (1 + len(self.residuals))
        return -ndtri(p_values.clip(LEAST_P_VALUE, 1 - LEAST_P_VALUE))

    def stored(self) -> dict[str, Tensor]:
        """As tensors, for a calibration."""
        return flattened(pixels={n: torch.tensor(a).float() for n, a in vars(self).items()})

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """The inverse of `stored`."""
        return cls(**{n: t.cpu().double().numpy() for n, t in group_of(stored, "pixels").items()})
