"""Which images resemble no class of the reference. `docs/evaluate.md` describes the test."""

from collections.abc import Mapping

import torch
from torch import Tensor

from zoo import Batch, Model
from zoo_builtin.stats.baseline import Baseline
from zoo_builtin.stats.class_geometry import ClassGeometry
from zoo_builtin.stats.early_moments import corrected_features
from zoo_builtin.stats.second_view import ImageSample
from zoo_builtin.stats.spectrum import restored

DOUBTFUL = (2 / 3, 0.55, 0.65)
"""Fitted, as shares of the reference's median likeness. A target may be unrelated if it stays under
these: as it is, about its own mean, and about that when restored. Some domains and heavy
corruptions do too, so no image is marked for it."""
UNRELATED = (0.5, 0.45, 0.55)
"""Fitted. Under these it is."""
FEWEST_CLASSES = 3
"""The means of two span one direction, which heavy noise drowns as unrelated images do."""
FEWEST_IMAGES = 10
"""Fewer say nothing of the target as a whole."""
MOST_POINTS = 2000
CHUNK = 256


class Familiarity:
    """Reads a stream, and keeps one number an image, and a sample."""

    def __init__(self, model: Model, stored: Mapping[str, Tensor]) -> None:
        self._model, self.sample = model, ImageSample()
        self.geometry, self.baseline = ClassGeometry.restore(stored), Baseline.restore(stored)
        self._scores: list[Tensor] = []
        self._restored: Tensor | None = None
        self._points = torch.empty(0, len(self.geometry.whitening))

    def observe(self, batch: Batch) -> None:
        """Take in the next images."""
        self.sample.add(batch)
        self._restored = None
        for part in batch.split(CHUNK):
            points = self.geometry.points(part.features)
            self._scores.append(self.geometry.likeness(points))
            self._points = torch.cat([self._points, points])
            if len(self._points) > MOST_POINTS:
                self._points = self._points[::2]

    @property
    def scores(self) -> Tensor:
        """Each image's likeness: the cosine to the nearest class."""
        return torch.cat(self._scores)

    def unfamiliar(self, *, strict: bool = False) -> Tensor:
        """For each image so far, whether it resembles no class.

        If `strict`, images that may be unrelated get no allowance for their appearance.
        """
        scores, (limit, median, top) = self.scores, self.baseline.likeness
        if len(self.geometry.classes) < 2:  # Its one class lies at the centre, in no direction.
            return torch.zeros_like(scores, dtype=torch.bool)
        if len(scores) < FEWEST_IMAGES:
            return scores < limit
        if len(self.geometry.classes) >= FEWEST_CLASSES and self._stays_under(*UNRELATED):
            return scores < median
        if strict and self.may_be_unrelated():
            return scores < limit
        # A change of appearance lowers the best scores too, if less than the worst. A new class
        # leaves them alone.
        best = scores.kthvalue(round(0.8 * len(scores))).values
        return scores < limit * (best / top).clamp(0, 1).square()

    def may_be_unrelated(self) -> bool:
        """Whether the classes show too faintly to tell these images from unrelated ones."""
        return self._stays_under(*DOUBTFUL)

    @property
    def structure(self) -> float:
        """How clearly classes show about the images' own mean, as a share of the reference's."""
        return self._likeness(self._points - self._points.mean(0))

    @property
    def restored_features(self) -> Tensor:
        """Of the sample, under the reference's spectrum and early moments. It takes a pass."""
        if self._restored is None:
            images = restored(self.sample.images, self.baseline.colour, self.baseline.power)
            self._restored = corrected_features(self._model, images, self.baseline.moments)
        return self._restored

    def _stays_under(self, plain: float, centred: float, once_restored: float) -> bool:
        if self._likeness(self._points) > plain or self.structure > centred:
            return False
        points = self.geometry.points(self.restored_features)
        return self._likeness(points - points.mean(0)) <= once_restored

    def _likeness(self, points: Tensor) -> float:
        """Their median, as a share of the reference's."""
        usual = self.baseline.likeness[1].item()
        return self.geometry.likeness(points).median().item() / usual if usual > 0 else 1
