"""Which images resemble no class of the source. `docs/evaluate.md` describes the test."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from zoo import Batch, Model, Source, batch_norms, choose_statistics
from zoo_builtin.stats.clusters import narrowed
from zoo_builtin.stats.rehearsal import calibrate_rehearsal, rehearse
from zoo_builtin.stats.restyle import StyleMeter

MOST_REFERENCES = 2000
USUAL_LEVEL = 0.05
"""An image is unfamiliar if it is less like any class than all but this share of source images."""
UNRELATED_LEVEL = 0.15
"""The share once the target as a whole has been found unrelated."""
LEAST_STRUCTURE = 0.4
"""An unrelated target varies along the class directions less than this, against the rehearsal."""
LEAST_SPREAD = 0.43
LEAST_CORRECTED_SPREAD = 0.61
"""A target that still spreads this far along every class direction, against the source, shows the
classes in another style. The second is for features after batch normalisation's correction."""
MOST_DIRECTIONS = 9
MOST_KEPT_IMAGES = 256
FEWEST_IMAGES = 10
"""Fewer have no variance to speak of, and no style."""
CHUNK = 64


def calibrate_familiarity(model: Model, source: Source) -> dict[str, Tensor]:
    """The classes' mean features, in coordinates that whiten the variation within a class."""
    train = source.train[:MOST_REFERENCES]
    x = torch.cat([narrowed(part.features) for part in train.batch.split(CHUNK)])
    members = one_hot(train.labels["class"].cpu().unique(return_inverse=True)[1]).float()
    means = members.T @ x / members.sum(0)[:, None]
    values, vectors = torch.linalg.eigh((x - members @ means).T.cov(correction=0).double())
    whitening = (vectors / (values.clamp_min(0) + values.mean() + 1e-12).sqrt()).float()
    return calibrate_rehearsal(model, source) | {
        "familiarity/centre": x.mean(0),
        "familiarity/whitening": whitening,
        "familiarity/prototypes": normalize((means - x.mean(0)) @ whitening),
    }


class Familiarity:
    """Reads a stream, and keeps one number an image, and a sample."""

    def __init__(self, model: Model, stored: Mapping[str, Tensor]) -> None:
        self._model, self._stored, self._meter = model, stored, StyleMeter()
        names = ("centre", "whitening", "prototypes")
        self._centre, self._whitening, self._prototypes = (
            stored[f"familiarity/{name}"].cpu() for name in names
        )
        self._scores: list[Tensor] = []
        self._sample = torch.empty(0, len(self._centre))
        self._images: list[Tensor] = []
        self._count, self._stride = 0, 1
        """Every so-manyth image is kept, which spreads them evenly over the stream."""

    def observe(self, batch: Batch) -> None:
        """Take in the next images."""
        for part in batch.split(CHUNK):
            points = self._points(part.features)
            self._meter.add(part.images)
            self._scores.append(self._likeness(points))
            self._sample = torch.cat([self._sample, points])
            kept = part.images[-self._count % self._stride :: self._stride]
            self._images += (255 * kept).round().byte()
            self._count += len(part)
            if len(self._images) > MOST_KEPT_IMAGES:
                self._images, self._stride = self._images[::2], 2 * self._stride
            if len(self._sample) > MOST_REFERENCES:
                self._sample = self._sample[::2]

    @property
    def scores(self) -> Tensor:
        """Each image's cosine to the nearest class."""
        return torch.cat(self._scores)

    def unfamiliar(self) -> Tensor:
        """For each image so far, whether it resembles no class.

        Noise and blur make every image less like its class. The rehearsal shows by how much.
        """
        scores = self.scores
        clean = self._likeness(self._points(self._stored["rehearsal/features"]))
        if len(scores) < FEWEST_IMAGES:
            return scores < clean.quantile(USUAL_LEVEL)
        rehearsed = self._points(
            rehearse(self._model, self._stored, self._meter.style(), white=True)
        )
        doubtful = scores < clean.quantile(UNRELATED_LEVEL)
        lacks_classes = self._structure(self._sample) < LEAST_STRUCTURE * self._structure(rehearsed)
        limit, tops = clean.quantile(USUAL_LEVEL), (clean.quantile(0.8), scores.quantile(0.8))
        allowance = limit - self._likeness(rehearsed).quantile(USUAL_LEVEL)
        # A change of appearance lowers the best images' scores too. If it has not, it is no excuse.
        marked = scores < limit - allowance.minimum(2 * (tops[0] - tops[1])).clamp_min(0)
        if lacks_classes and doubtful.float().mean() > 0.5:
            marked = doubtful
        if marked.float().mean() > 0.5 and self._is_another_style():
            return scores < limit * (tops[1] / tops[0]).clamp_max(1)
        return marked

    @torch.no_grad()
    def _is_another_style(self) -> bool:
        """Whether all classes still show, as in cartoons of them, which no rehearsal imitates."""
        points, least = self._sample, LEAST_SPREAD
        if batch_norms(self._model):
            corrected, images = deepcopy(self._model), torch.stack(self._images)
            choose_statistics(corrected, "batch")
            parts = images.tensor_split(max(len(images) // CHUNK, 1))
            points = torch.cat([self._points(corrected.features(part / 255)) for part in parts])
            least = LEAST_CORRECTED_SPREAD
        clean = self._points(self._stored["rehearsal/features"])
        return self._spread(points) > least * self._spread(clean)

    def _points(self, features: Tensor) -> Tensor:
        return (narrowed(features) - self._centre) @ self._whitening

    def _likeness(self, points: Tensor) -> Tensor:
        return (normalize(points) @ self._prototypes.T).amax(1)

    def _along_classes(self, points: Tensor) -> Tensor:
        """Centred and at unit scale, in the directions that tell the classes apart."""
        between = self._prototypes - self._prototypes.mean(0)
        directions = torch.linalg.svd(between, full_matrices=False).Vh[: max(len(between) - 1, 1)]
        x = points - points.mean(0)
        return x @ directions.T / x.norm().clamp_min(1e-12)

    def _structure(self, points: Tensor) -> float:
        """The share of their variance that lies in those directions."""
        return self._along_classes(points).square().sum().item()

    def _spread(self, points: Tensor) -> float:
        """The geometric mean of their deviations there, which is small if any class is missing."""
        deviations = torch.linalg.svdvals(self._along_classes(points)[:, :MOST_DIRECTIONS])
        return (deviations + 1e-9).log().mean().exp().item()
