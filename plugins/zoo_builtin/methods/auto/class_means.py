"""Refit a classifier to where the target's features lie. Every step is linear, so it exports.

A shift moves all features by about one offset, and centring takes that away. But the absence of
some classes moves their mean too, so it centres only where the features show most classes.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from zoo_builtin.stats.clusters import embed, relabel, standardised

FEWEST_IMAGES = 32
"""Fewer say too little of which classes are there."""
LEAST_SOURCE_SKEWNESS = 0.25
"""With less, or with two classes, skewness cannot tell one class from all."""
SOURCE_DRAWS = 8
WIDE = 0.7
"""From this breadth on, most classes count as present."""
FAR = 1.4
"""An offset across the classes of this many class radii is a change of domain. It blurs the
classes, so less breadth will do: BREADTH_AT_REST + BREADTH_A_RADIUS * the offset along them."""
BREADTH_AT_REST = 0.15
BREADTH_A_RADIUS = 0.4
CLASS_DIRECTIONS = 32
"""At most this many directions count as lying along the classes."""
LEAST_MIX_CHANGE = 0.05
"""Predictions that are this far from the expected mix, in total variation, show another."""
FAR_CAUTION = 4
"""In another domain they must be this many times as far."""
MIX_ROUNDS = 8
SHARPNESS = 2.0
"""Of scores with a standard deviation of 1, as logits."""
IMAGES_A_CLUSTER = 16
"""Clusters are used only with this many images for each class."""
SHRINKAGE = 4.0
"""Their covariance gets this many times its mean variance added to its diagonal."""


class Refit(NamedTuple):
    """What was done to a classifier, and why."""

    breadth: float
    """The target's skewness along the classes, over the source's. One class has about 0.2."""
    is_clustered: bool


class ClassMeans:
    """Where one head's classes lie among its classifier's inputs, for the source. On the CPU."""

    def __init__(self, layer: nn.Linear, rows: Tensor, labels: Tensor, mix: Tensor) -> None:
        self.present, members = labels.cpu().unique(return_inverse=True)
        self.mix = normalize(mix.cpu()[self.present], p=1, dim=0)
        rows = rows.float().cpu()
        means = class_means(rows, members)
        self.centre = self.mix @ means
        self.means = means - self.centre
        self.radius = self.means.norm(dim=1).mean().clamp_min(1e-12)
        count = min(len(means) - 1, CLASS_DIRECTIONS, means.shape[1] // 2)
        self.directions = torch.linalg.svd(self.means, full_matrices=False).Vh[:count]
        weight = layer.weight.float().cpu()[self.present]
        self.axes = normalize(weight - weight.mean(0)) + normalize(self.means)
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
        self.projections = rows[order] @ self.axes.T

    def breadth(self, x: Tensor) -> float:
        """About 1 if these features show as many classes as the source's, whatever their offset.

        Along a class's axis its own few images stand out from the rest, which skews the whole.
        """
        size = min(len(x), len(self.projections))
        draws = self.projections.split(size)[: min(len(self.projections) // size, SOURCE_DRAWS)]
        usual = sum(map(_skewness, draws)) / len(draws)
        if len(x) < FEWEST_IMAGES or len(self.mix) < 3 or usual < LEAST_SOURCE_SKEWNESS:
            return 0
        return max(_skewness(x.float().cpu() @ self.axes.T) / usual, 0)

    def shows_most_classes(self, x: Tensor, rehearsed: Tensor | float = 0) -> bool:
        """`rehearsed` is the part of the features' offset that is accounted for."""
        along, across = self._offset(x, rehearsed)
        blurred = BREADTH_AT_REST + BREADTH_A_RADIUS * along
        return self.breadth(x) >= (min(blurred, WIDE) if across >= FAR else WIDE)

    def _offset(self, x: Tensor, rehearsed: Tensor | float) -> tuple[float, float]:
        """Its length along the directions between the classes, and across them, in class radii."""
        offset = (x.float().cpu().mean(0) - self.centre - rehearsed) / self.radius
        along = self.directions @ offset
        return along.norm().item(), (offset - along @ self.directions).norm().item()

    def blend(self, layer: nn.Linear, x: Tensor, rehearsed: Tensor | float, share: float) -> None:
        """Give the nearest class mean this share in the layer's answer, with no centring."""
        x, scores = x.float().cpu(), _Linear.of(layer)
        nearest = _Linear.around(normalize(self.means), self.centre + rehearsed)
        self._blended(scores, nearest, x, share).write(layer)

    def recentre(self, layer: nn.Linear, x: Tensor, rehearsed: Tensor | float = 0) -> Refit:
        """Refit the layer to features that show most classes."""
        x, is_far = x.float().cpu(), self._offset(x, rehearsed)[1] >= FAR
        # Another domain has a mix of its own, and errs too much for a small change of it to show.
        mix = torch.full_like(self.mix, 1 / len(self.mix)) if is_far else self.mix
        least_change = LEAST_MIX_CHANGE * (FAR_CAUTION if is_far else 1)
        origin = self.centre + rehearsed + mix @ self.means
        nearest = _Linear.around(normalize(self.means - mix @ self.means), origin)
        centred = x - x.mean(0) + origin
        scores = self._blended(_Linear.of(layer), nearest, centred, 1 / 2)
        restored = self._mix_offset(scores, centred, mix, least_change)
        scores = scores.moved(origin - x.mean(0) + restored)
        if is_clustered := is_far and len(x) >= IMAGES_A_CLUSTER * len(self.present):
            scores = self._blended(scores, self._clusters(scores, x), x, 1 / 2)
        scores.write(layer)
        return Refit(self.breadth(x), is_clustered)

    def _mix_offset(self, scores: "_Linear", centred: Tensor, mix: Tensor, least: float) -> Tensor:
        """What centring took away that was due to another mix of classes, by a few rounds of EM."""
        offset, residuals = torch.zeros_like(self.centre), centred - centred.mean(0)
        sampling = (mix * (1 - mix) / (2 * torch.pi * len(centred))).sqrt().sum()
        for _ in range(MIX_ROUNDS):
            z = scores(centred + offset)[:, self.present]
            p = (SHARPNESS * z / _spread(z)).softmax(1)
            found = one_hot(z.argmax(1), len(mix)).float().mean(0)
            if (found - mix).abs().sum() / 2 < least + sampling:
                break
            # A shift draws the classes together, by the slope of the features on their means.
            expected = (p - mix) @ self.means
            varying = expected - expected.mean(0)
            slope = (residuals * varying).sum() / varying.square().sum().clamp_min(1e-12)
            offset = slope.clamp(0, 1) * expected.mean(0)
        return offset

    def _clusters(self, scores: "_Linear", x: Tensor) -> "_Linear":
        """A linear discriminant of the target's own classes, as its clusters label them."""
        z = standardised(scores(x)[:, self.present])
        soft = relabel(embed(x, z, logit_weight=0.2), 0.25 * z.log_softmax(1))
        centred = x - x.mean(0)
        means = soft.T @ centred / (soft.sum(0)[:, None] + 2)
        # Solved in its dual form, by Woodbury's identity, as there may be very many features.
        residuals = (centred - soft @ means).double()
        gram = residuals @ residuals.T
        ridge = SHRINKAGE * gram.trace() / x.shape[1] + 1e-12
        shared = torch.linalg.solve(gram + ridge * torch.eye(len(x)), residuals @ means.double().T)
        weight = means - (shared.T @ residuals).float()
        return _Linear(weight, -(weight * (x.mean(0) + means / 2)).sum(1))

    def _blended(self, own: "_Linear", other: "_Linear", x: Tensor, share: float) -> "_Linear":
        """`other` scores the source's classes, and is first given the spread and level of `own`."""
        scale = _spread(own(x)[:, self.present]) / _spread(other(x))
        parts = []
        for mine, theirs in zip(own, other, strict=True):
            known = mine[self.present]
            levelled = scale * (theirs - theirs.mean(0)) + known.mean(0)
            parts.append(mine.index_copy(0, self.present, known.lerp(levelled, share)))
        return _Linear(*parts)


class _Linear(NamedTuple):
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, layer: nn.Linear) -> "_Linear":
        return cls(layer.weight.float().cpu(), layer.bias.float().cpu())

    @classmethod
    def around(cls, weight: Tensor, origin: Tensor) -> "_Linear":
        return cls(weight, -weight @ origin)

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self.weight.T + self.bias

    def moved(self, offset: Tensor) -> "_Linear":
        """The same, for features to which this offset has yet to be added."""
        return _Linear(self.weight, self(offset))

    def write(self, layer: nn.Linear) -> None:
        layer.weight.copy_(self.weight)
        layer.bias.copy_(self.bias)


def class_means(rows: Tensor, labels: Tensor, classes: int = -1) -> Tensor:
    """The mean row of each class, or zeros if it has none."""
    members = one_hot(labels, classes).to(rows)
    return members.T @ rows / members.sum(0).clamp_min(1)[:, None]


def _spread(scores: Tensor) -> Tensor:
    """The standard deviation over the classes, averaged over the images."""
    return scores.std(1, correction=0).mean().clamp_min(1e-12)


def _skewness(columns: Tensor) -> float:
    """Averaged over the columns."""
    centred = columns - columns.mean(0)
    return (centred / centred.square().mean(0).sqrt().clamp_min(1e-12)).pow(3).mean().item()
