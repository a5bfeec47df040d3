"""What the detector knows of the source: how its pixel statistics vary, and how far classes lie.

No model takes part, so training images serve as well as held-out ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import chdtri, chndtr
from torch import Tensor
from torch.nn.functional import pad

from zoo_builtin.stats.pixel_statistics import LEAST_SIDE, NAMES, pixel_statistics
from zoo_builtin.stats.repeats import sure_distance
from zoo_builtin.stats.stored import flattened, group_of

SENSOR_NOISE = (0.01, 0.02)
"""Noise of these standard deviations is no change."""
SHAKE = 0.06
"""Nor is a camera that moves by this share of the image's side."""
RESOLUTION = 0.02
"""A statistic that moves by less is the same. For an amplitude, that is 2%."""
RADIUS = 2.25
"""Images beyond this many median distances, about one in 100, are pulled in."""
OUTLANDISH = 1.5
"""A frame this many times as far out as any source image is evidence even when it repeats."""
FOLDS = 5
FEW_IMAGES = len(NAMES)
"""Fewer do not show how the statistics vary together, so crops of them help."""
CROPS = 16
LEAST_AGREEMENT = 1 / 4
"""A model of any use gives two images of one class the same answer at least this often."""
WIDEST = 3
"""A class may lie further out than its images in the source: by this factor, when squared."""
OUTERMOST = 128


@dataclass(frozen=True)
class PixelReference:
    """An image's *point* is its statistics, centred, whitened, and clipped to `radius`."""

    centre: np.ndarray
    whitening: np.ndarray
    radius: np.ndarray
    farthest: np.ndarray
    """The largest distance of a source image from the centre, before clipping."""
    variance: np.ndarray
    freedom: np.ndarray
    """Points vary about as `freedom` independent normal axes of this `variance` do."""
    images: np.ndarray
    """How many the source had."""
    cameras: np.ndarray
    """The mean point c of the source as it is, and with each level of sensor noise."""
    classes: np.ndarray
    """A matrix C for each. Along a unit vector u, a class's mean reaches u c + sqrt(u C u)."""
    frame_whitening: np.ndarray
    """It makes the statistics of two frames of one scene lie within distance 1."""
    usual: np.ndarray
    covariance: np.ndarray
    """The mean and the covariance of the source's statistics."""
    class_count: np.ndarray
    outermost: np.ndarray
    """The points of the source that lie furthest out."""
    sure_distance: np.ndarray
    """After `frame_whitening`, distinct images hardly ever come nearer, even sorted by class."""

    @classmethod
    def of(cls, measured: np.ndarray, labels: np.ndarray, crops: np.ndarray | None = None) -> Self:
        """From what `with_frames` and `of_crops` give, for images in random order."""
        statistics = appearance(measured)
        centre = statistics.mean((0, 1))
        views = statistics if crops is None else np.concatenate([statistics, appearance(crops)])
        whitened = _whitened_by_others(views - centre)[: len(statistics)]
        distances = np.linalg.norm(whitened, axis=2)
        radius = np.maximum(RADIUS * np.median(distances), 1)
        # Few images understate the tail.
        doubt = np.sqrt(1 + statistics.shape[2] / len(labels))
        points = _clipped(whitened, radius)
        cameras = points.mean(1)
        centred = points - cameras[:, None]
        variance, freedom = _as_chi_square(centred)
        by_class = measured[0, labels.argsort(kind="stable")]
        frame_whitening = _frame_whitening(measured, by_class)
        return cls(
            centre=centre,
            # One image does not show how images vary, so nothing can be said to differ from it.
            whitening=_whitening(views) * (len(labels) > 1),
            radius=radius,
            farthest=np.maximum(distances.max(), radius * doubt),
            variance=variance,
            freedom=freedom,
            images=np.array(len(labels)),
            cameras=cameras,
            classes=np.stack([_class_ellipsoid(own, labels, variance) for own in centred]),
            frame_whitening=frame_whitening,
            sure_distance=sure_distance(by_class @ frame_whitening),
            usual=statistics[0].mean(0),
            covariance=np.cov(statistics[0].T, ddof=0),
            class_count=np.array(len(np.unique(labels))),
            outermost=np.resize(points[0, distances[0].argsort()[::-1]], (OUTERMOST, len(NAMES))),
        )

    def points(self, statistics: np.ndarray) -> np.ndarray:
        """Each image's point."""
        return _clipped((appearance(statistics) - self.centre) @ self.whitening, self.radius)

    def distances(self, statistics: np.ndarray) -> np.ndarray:
        """How far each image lies from the centre, before clipping."""
        return np.linalg.norm((appearance(statistics) - self.centre) @ self.whitening, axis=1)

    def are_outlandish(self, statistics: np.ndarray) -> np.ndarray:
        """Whether each image lies far beyond all of the source's, as a black frame does."""
        return self.distances(statistics) > OUTLANDISH * self.farthest

    def are_ordinary(self, points: np.ndarray, agreement: np.ndarray) -> bool:
        """Whether the points could well be the source's.

        Opposite shifts that alternate may have an ordinary mean, but they lie far out one by one.
        """
        usual = self.variance * self.freedom + np.square(self.cameras).sum(1).max()
        is_near = self.p_value(points, agreement) > 0.5
        return bool(is_near and np.square(points).sum(1).mean() < 2 * usual)

    def reach(self, moves: np.ndarray, agreement: np.ndarray) -> np.ndarray:
        """For each row, how far that way sensor noise and a mix of classes can move a mean.

        `agreement` is the share of pairs of its images to which the model gives the same answer.
        That bounds s = sum w^2, for the classes' shares w. By Cauchy and Schwarz, K classes with
        means m then reach sqrt(s K mean (u . m)^2) along u. With more classes than dimensions that
        is far too much for one class, which goes no further than the source's outermost images.
        """
        units = moves / np.linalg.norm(moves, axis=1, keepdims=True).clip(1e-9)
        same_class, many = agreement / LEAST_AGREEMENT, np.maximum(self.class_count / len(NAMES), 1)
        typical = ((units @ self.classes) * units).sum(2).clip(0)
        by_count = np.minimum(same_class, WIDEST) * many * typical
        by_images = np.minimum(same_class, 1) * (self.outermost @ units.T).max(0).clip(0) ** 2
        squares = np.minimum(by_count, np.maximum(WIDEST * typical, by_images))
        return (self.cameras @ units.T + np.sqrt(squares)).max(0)

    def p_values(
        self,
        moves: np.ndarray,
        counts: np.ndarray,
        agreement: np.ndarray,
        others: np.ndarray | None = None,
        variance: np.ndarray | None = None,
        *,
        below: float = 1,
    ) -> np.ndarray:
        """For each row, the chance of such a move if only the mix of classes has changed.

        A move m is the mean of `counts` points less that of `others`, by default the source's.
        With s^2 = variance (1 / counts + 1 / others), |m|^2 / s^2 is taken as chi-square with
        noncentrality reach(m)^2 / s^2. Real tails are heavier, so |m| loses what one outlier adds.
        A chance that cannot be `below` that level is not computed, and given as 1.
        """
        others = self.images if others is None else others
        variance = self.variance if variance is None else variance
        lengths = (np.linalg.norm(moves, axis=1) - self.radius / counts).clip(0)
        errors = variance * (1 / counts + 1 / others)
        squares, found = lengths**2 / errors, np.ones(len(moves))
        rows = np.flatnonzero(squares > chdtri(self.freedom, below))
        centrality = self.reach(moves[rows], agreement[rows]) ** 2 / errors[rows]
        found[rows] = 1 - chndtr(squares[rows], self.freedom, centrality)
        return found

    def p_value(self, points: np.ndarray, agreement: np.ndarray) -> float:
        """The same, for the mean of these points against the source's."""
        counts = np.array([len(points)])
        return float(self.p_values(points.mean(0)[None], counts, agreement[None])[0])

    def stored(self) -> dict[str, Tensor]:
        """As tensors, for a calibration."""
        return flattened(detector={n: torch.tensor(a).float() for n, a in vars(self).items()})

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """The inverse of `stored`."""
        own, known = group_of(stored, "detector"), cls.__annotations__
        return cls(
            **{name: tensor.cpu().double().numpy() for name, tensor in own.items() if name in known}
        )


def appearance(statistics: np.ndarray) -> np.ndarray:
    """Without the columns that only tell scenes apart."""
    return statistics[..., : len(NAMES)]


def with_frames(images: Tensor, generator: torch.Generator) -> np.ndarray:
    """(3, N, COLUMNS) statistics: of the images, and of a shaken frame at each level of noise."""
    found, (height, width) = [pixel_statistics(images)], images.shape[2:]
    most = max(round(SHAKE * min(height, width)), 1)
    padded = pad(images, (most,) * 4, "replicate")
    for deviation in SENSOR_NOISE:
        corners = torch.randint(2 * most + 1, (len(images), 2), generator=generator).tolist()
        moved = [padded[n, :, y : y + height, x : x + width] for n, (y, x) in enumerate(corners)]
        noise = torch.randn(images.shape[1:], generator=generator).to(images.device)
        frames = torch.stack(moved).add_(noise, alpha=deviation)
        found.append(pixel_statistics(frames.mul_(255).round_().clamp_(0, 255).div_(255)))
    return np.stack(found)


def of_crops(images: Tensor, generator: torch.Generator) -> np.ndarray:
    """(CROPS, N, COLUMNS) statistics of parts of the images, every other one on its side."""
    found = []
    for number in range(CROPS):
        crop, (share, *corner) = images, torch.rand(3, generator=generator).tolist()
        for axis, place in zip((2, 3), corner, strict=True):
            side = images.shape[axis]
            kept = max(round(side * (1 + share) / 2), min(side, LEAST_SIDE))
            crop = crop.narrow(axis, round(place * (side - kept)), kept)
        found.append(pixel_statistics(crop.mT if number % 2 else crop))
    return np.stack(found)


def _whitening(statistics: np.ndarray) -> np.ndarray:
    """The inverse square root of the covariance, with a prior of three views that vary evenly."""
    covariance = np.cov(statistics.reshape(-1, statistics.shape[2]).T, ddof=0)
    values, vectors = np.linalg.eigh(covariance)
    prior = values.mean() / (statistics.shape[1] * max(len(statistics) // 3, 1))
    return vectors / np.sqrt(values + prior + RESOLUTION**2) @ vectors.T


def _folds(count: int) -> np.ndarray:
    """Each image's. A fold has two images or more, if there are four."""
    return np.arange(count) % np.clip(count // 2, 2, FOLDS)


def _whitened_by_others(centred: np.ndarray) -> np.ndarray:
    """A whitening flatters the images that made it. This is how new images would come out."""
    whitened, folds = np.empty_like(centred), _folds(centred.shape[1])
    for fold in np.unique(folds):
        others = centred[:, folds != fold] if len(folds) > 1 else centred
        whitened[:, folds == fold] = centred[:, folds == fold] @ _whitening(others)
    return whitened


def _clipped(points: np.ndarray, radius: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=-1, keepdims=True) / radius, 1)


def _as_chi_square(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Satterthwaite's tr(S^2) / tr(S) and tr(S)^2 / tr(S^2), for the points' covariance S."""
    trace, total, pairs = np.maximum(np.square(centred).sum(2).mean(), 1), 0.0, 0
    # tr(S^2) is the mean of (p . q)^2 over pairs of images. Two of one fold made no whitening.
    folds = _folds(centred.shape[1])
    for own in (camera[folds == fold] for camera in centred for fold in np.unique(folds)):
        total += np.square(own.T @ own).sum() - np.square(np.square(own).sum(1)).sum()
        pairs += len(own) * (len(own) - 1)
    # A whitening evens out no more axes than it had images.
    least = trace / min(centred.shape[1:])
    variance = np.clip(total / pairs / trace, least, trace) if pairs else trace
    return variance, trace / variance


def _class_ellipsoid(centred: np.ndarray, labels: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """min(K, D) times the mean of m m^T over the K classes' mean points m, in D dimensions.

    Products of two distinct images of a class estimate m m^T without the noise that a mean of two
    images has. One standard error of that estimate is added.
    """
    size = centred.shape[1]
    classes, counts = np.unique(labels, return_counts=True)
    pairs = (counts * (counts - 1))[counts > 1]
    if not len(pairs):  # All the variation may then be between classes.
        return min(len(classes), size) * variance * np.eye(size)
    total = np.zeros((size, size))
    for label, count in zip(classes[counts > 1], pairs, strict=True):
        own = centred[labels == label]
        total += (np.outer(own.sum(0), own.sum(0)) - own.T @ own) / count
    error = variance * np.sqrt((2 / pairs).sum())
    return min(len(classes), size) * (total + error * np.eye(size)) / len(pairs)


def _frame_whitening(statistics: np.ndarray, by_class: np.ndarray) -> np.ndarray:
    """Whitens what shake and noise change, and scales that so that distance 1 parts two scenes.

    That is three times the usual distance of two frames, and at most half that of two images of
    one class.
    """
    changes = np.stack([statistics[1] - statistics[2], statistics[2] - statistics[1]])
    whitening = _whitening(changes)
    limit = 3 * np.median(np.linalg.norm(_whitened_by_others(changes)[0], axis=1))
    if len(neighbours := np.diff(by_class, axis=0)):
        limit = min(limit, np.median(np.linalg.norm(neighbours @ whitening, axis=1)) / 2)
    return whitening / max(limit, 1)
