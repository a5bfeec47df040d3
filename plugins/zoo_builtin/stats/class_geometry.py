"""Where the reference's classes lie among the features, and how far a target lies from them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from math import sqrt
from typing import Self

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor
from torch.nn.functional import normalize

from zoo_builtin.stats.clusters import narrowed

TINY = 1e-12


@dataclass(frozen=True)
class ClassGeometry:
    """All on the CPU. An image's *point* is its features, centred and standardised."""

    classes: Tensor
    """The outputs of which the reference has images."""
    means: Tensor
    """Each of those classes' mean features, in the shape that the head takes."""
    centre: Tensor
    """The mean features of all the images."""
    scale: Tensor
    """sqrt(v + mean v), for each feature's variance v. The mean steadies units that seldom fire."""
    whitening: Tensor
    """(S + s I)^-1/2, for the covariance S within the classes and its mean eigenvalue s."""

    @classmethod
    def of(cls, features: Tensor, labels: Tensor) -> Self:
        """From labelled images, of which two a class suffice."""
        features = features.float().cpu()
        classes, members, counts = labels.cpu().unique(return_inverse=True, return_counts=True)
        sums = torch.zeros(len(classes), *features.shape[1:]).index_add_(0, members, features)
        means = (sums.flatten(1) / counts[:, None]).view_as(sums)
        variances = narrowed(features).var(0, correction=0)
        scale = (variances + variances.mean() + TINY).sqrt()
        within = narrowed(features - means[members]).double()
        values, vectors = torch.linalg.eigh(within.T @ within / len(within))
        floor = values.mean().item() or 1.0
        whitening = vectors / (values.clamp_min(0) + floor).sqrt()
        return cls(classes, means, features.mean(0), scale, whitening.float().contiguous())

    def stored(self) -> dict[str, Tensor]:
        """As tensors, for a calibration."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """The inverse of `stored`."""
        return cls(*(stored[field.name].cpu() for field in fields(cls)))

    def points(self, features: Tensor) -> Tensor:
        """(N, width)."""
        return narrowed(features.float().cpu() - self.centre) / self.scale

    @cached_property
    def class_points(self) -> Tensor:
        """The points of the classes' means."""
        return self.points(self.means)

    def likeness(self, points: Tensor) -> Tensor:
        """Each point's highest cosine to a class's mean, after whitening."""
        return (self._whitened(points) @ self._prototypes.T).amax(1)

    @cached_property
    def _prototypes(self) -> Tensor:
        return self._whitened(self.class_points)

    def _whitened(self, points: Tensor) -> Tensor:
        return normalize((points * self.scale) @ self.whitening)

    def agreement(self, points: Tensor, answers: Tensor) -> float | None:
        """The share of answers that name the nearest mean, among those of classes that have one."""
        has_mean = torch.isin(answers, self.classes)
        nearest = self.classes[(points @ normalize(self.class_points).T).argmax(1)]
        agrees = (nearest == answers)[has_mean]
        return agrees.float().mean().item() if len(agrees) else None

    def offset(self, points: Tensor, answers: Tensor) -> float:
        """How far their mean lies from every mix of the classes that were answered.

        Another mix of classes leaves this at 0, and a change of appearance does not. The distance
        that sampling alone would give is taken off.
        """
        mean, corners = points.mean(0), self.class_points[torch.isin(self.classes, answers)]
        rest = mean.numpy().astype(float)
        if len(corners):
            # A heavy last equation makes the shares sum to 1.
            weight = 10 * corners.norm(dim=1).mean().item() + 1
            system = np.vstack([corners.numpy().T, np.full(len(corners), weight)])
            shares, _ = nnls(system, np.append(rest, weight), maxiter=30 * len(corners))
            rest = rest - system[:-1] @ shares
        return sqrt(max(rest @ rest - variance(points) / len(points), 0))


def variance(points: Tensor) -> float:
    """The mean squared distance from their mean."""
    return (points - points.mean(0)).square().sum().item() / max(len(points) - 1, 1) + TINY
