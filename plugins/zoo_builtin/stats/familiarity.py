"""Which images resemble no class of the reference. `docs/evaluate.md` describes the test."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor

from zoo import Batch, Model, batch_norms, choose_statistics
from zoo_builtin.stats.baseline import Baseline, colours_of
from zoo_builtin.stats.class_geometry import ClassGeometry
from zoo_builtin.stats.second_view import ImageSample

UNRELATED_LIKENESS = 2 / 3
"""A target may be unrelated if its median likeness is under this share of the reference's."""
LEAST_STRUCTURE = 0.45
"""It is, if even about its own mean, and with its appearance corrected, that stays under this."""
DOUBTFUL_STRUCTURE = (0.55, 0.7)
"""Fitted: unrelated folders stay under these, before and after that correction. So do some
domains, so their images are not marked."""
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
        self._corrected_structure: float | None = None
        self._points = torch.empty(0, len(self.geometry.whitening))

    def observe(self, batch: Batch) -> None:
        """Take in the next images."""
        self.sample.add(batch)
        self._corrected_structure = None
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
        can_tell = len(self.geometry.classes) >= FEWEST_CLASSES
        if can_tell and self._lacks_classes(LEAST_STRUCTURE, LEAST_STRUCTURE):
            return scores < median
        if strict and self.may_be_unrelated():
            return scores < limit
        # A change of appearance lowers the best scores too, if less than the worst. A new class
        # leaves them alone.
        best = scores.kthvalue(round(0.8 * len(scores))).values
        return scores < limit * (best / top).clamp(0, 1).square()

    def may_be_unrelated(self) -> bool:
        """Whether the classes show too faintly to tell these images from unrelated ones."""
        return self._lacks_classes(*DOUBTFUL_STRUCTURE)

    def _lacks_classes(self, least: float, least_corrected: float) -> bool:
        usual = self.baseline.likeness[1].item()
        if self.scores.median() >= UNRELATED_LIKENESS * usual:
            return False
        if self._structure(self._points) > least * usual:
            return False
        if self._corrected_structure is None:
            self._corrected_structure = self._structure(self._corrected())
        return self._corrected_structure <= least_corrected * usual

    def _structure(self, points: Tensor) -> float:
        """The median likeness about their own mean, which no offset of the features lowers."""
        return self.geometry.likeness(points - points.mean(0)).median().item()

    @torch.no_grad()
    def _corrected(self) -> Tensor:
        """The sample's points, in the reference's colours and under its own batch statistics."""
        images, model = self.sample.images, self._model
        (mean, deviation), (usual_mean, usual_deviation) = colours_of(images), self.baseline.colours
        images = (images - mean) * usual_deviation / deviation.clamp_min(1e-3) + usual_mean
        if batch_norms(model):
            choose_statistics(model := deepcopy(model), "batch")
        parts = images.clamp(0, 1).tensor_split(2 if len(images) > 64 else 1)
        return self.geometry.points(torch.cat([model.features(x.to(model.device)) for x in parts]))
