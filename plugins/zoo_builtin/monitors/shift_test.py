"""Whether the target differs from the source, and at which level.

Two permutation tests compare the target's mean with the source's: one on image statistics, and one
on activations from the middle of the network. Each is taken at half of `significance`, which thus
bounds the chance of a false alarm for any number of images. Near-duplicates count once.

Unless most images are unfamiliar, the level is `low` if the image statistics lie further from every
mixture of the source's classes than a new class would put them. Each source class in turn stands
for a new one. With fewer than about five classes that is a poor guide, and new content may be
called `low`.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, normalize

from zoo import Batch, Logits, Model, Report, Source, find_scenes
from zoo_builtin.monitors.surprise_map import CHUNK, SurpriseMap
from zoo_builtin.nn.units import Units, units_of, watching
from zoo_builtin.stats.familiarity import Familiarity, calibrate_familiarity
from zoo_builtin.stats.image_statistics import ImageStatistics, clipped
from zoo_builtin.stats.looks import changes_in_words, looks
from zoo_builtin.stats.two_sample import mean_difference

DEPTHS = (0.5, 0.7)
"""Where content is read. Later layers tell the training images from others of their kind."""
NOVEL_SHARE = 0.3
"""With this share of images far from all the source's, the content is new, not just remixed."""
UNRELATED_SHARE = 0.5
"""With this share of images that resemble no class, their looks are beside the point."""
FINDINGS: dict[str, tuple[Literal["none", "low", "high"], str, str]] = {
    "none": ("none", "static", "The target does not differ from the source by more than chance."),
    "low": (
        "low",
        "auto",
        "The images look different: the change is in appearance, not in content.",
    ),
    "unrelated": (
        "high",
        "static",
        "The images show other things, or the same in a style that the model does not recognise.",
    ),
    "mix": ("high", "auto", "The images look as before, but show familiar things in another mix."),
    "new": (
        "high",
        "surprise_plus",
        "The images look as before, but many show things the source lacks.",
    ),
}
"""Each finding's level, recommended method and explanation."""


class ShiftTestMonitor(SurpriseMap):
    """Test whether appearance or content shifted, and map the surprise."""

    citation = ""
    calibration_options = ("activations", "source_images", "reference_images")

    significance: Annotated[float, Field(ge=0.002, lt=1)] = 0.01
    """The chance of a false alarm."""
    least_effect: NonNegativeFloat = 0.002
    """A smaller difference is no shift, however many images show it. In variances per axis."""
    source_images: PositiveInt = 500
    """At most this many training images make the source histograms."""
    reference_images: PositiveInt = 2000
    """At most this many are compared with the target."""

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        reference, units = source.train[: self.reference_images], _middle_units(model)
        small = _thumbnails(reference.batch)
        reference = reference[np.unique(find_scenes(small, small))]
        statistics, last = ImageStatistics.of(reference), _unit_features(reference.batch)
        # Validation images show how far an ordinary image lies that the model never trained on.
        ordinary = _nearest_distance(_unit_features(source.validation.batch[:500]), last)
        stored = {
            "points": torch.tensor(statistics.points(reference.batch)).float(),
            "middle": _content(model, units, reference.batch),
            "last": last,
            "far": ordinary.quantile(0.9),
            "thumbnails": (255 * small).round().byte(),
            "looks": _looks(reference.batch),
        }
        stored |= statistics.stored() | calibrate_familiarity(model, source)
        return super().calibrate(model, source) | stored

    def start(self) -> None:
        super().start()
        self.statistics = ImageStatistics.restore(self.calibration)
        self.familiarity = Familiarity(self.model, self.calibration)
        self.units = _middle_units(self.model)
        self.measured: defaultdict[str, list[Tensor]] = defaultdict(list)
        """For each kind of measure, its rows for each batch."""

    def observe(self, batch: Batch, logits: Logits) -> None:
        super().observe(batch, logits)
        self.familiarity.observe(batch)
        measures = {
            "whitened": torch.from_numpy(self.statistics.whitened(batch)),
            "middle": _content(self.model, self.units, batch),
            "distance": _nearest_distance(_unit_features(batch), self.calibration["last"]),
            "thumbnails": (255 * _thumbnails(batch)).round().byte(),
            "looks": _looks(batch),
        }
        for name, rows in measures.items():
            self.measured[name].append(rows.cpu())

    def report(self) -> Report:
        stored, found = self.calibration, {n: torch.cat(own) for n, own in self.measured.items()}
        # The tests take images to be independent, so each scene gives them only its first.
        distinct = np.unique(find_scenes(found["thumbnails"] / 255, stored["thumbnails"] / 255))
        points = clipped(found["whitened"][distinct].numpy())
        tests = [
            mean_difference(stored["points"].cpu(), torch.tensor(points).float()),
            mean_difference(stored["middle"].cpu(), found["middle"][distinct]),
        ]
        # Bonferroni's correction, for the two tests.
        appearance, content = (
            len(tests) * p_value <= self.significance and effect > self.least_effect
            for p_value, effect in tests
        )
        scores, unfamiliar = found["distance"].numpy(), self.familiarity.unfamiliar().numpy()
        is_unrelated, changes = unfamiliar[distinct].mean() > UNRELATED_SHARE, []
        if not (appearance or content):
            finding = "none"
        elif appearance and _beyond_content(self.statistics, points):
            finding = "unrelated" if is_unrelated else "low"
            scores = scores if is_unrelated else found["whitened"].norm(dim=1).numpy()
            changes = changes_in_words(stored["looks"].cpu(), found["looks"][distinct])
        else:
            is_novel = (scores[distinct] > stored["far"].item()).mean() > NOVEL_SHARE
            finding = "new" if is_novel or is_unrelated else "mix"
        level, recommended, explanation = FINDINGS[finding]
        return replace(
            super().report(),
            explanation=explanation,
            level=level,
            p_value=min(1, len(tests) * min(p_value for p_value, _ in tests)),
            recommended=recommended,
            image_scores=scores,
            changes=changes,
            unfamiliar=unfamiliar,
        )


def _middle_units(model: Model) -> Units:
    heads = set(model.heads.modules())
    body = [(name, layer) for name, layer in units_of(model).items() if layer.weights not in heads]
    return dict(body[int(depth * (len(body) - 1))] for depth in DEPTHS)


class _AllSeen(Exception):
    """Ends a forward pass that has reached the units of interest."""


@torch.no_grad()
def _content(model: Model, units: Units, images: Batch) -> Tensor:
    """Each image's mean absolute activation of these units."""
    means: dict[str, Tensor] = {}

    def see(name: str, output: Tensor) -> None:
        rows = output.movedim(1, -1) if isinstance(units[name].weights, nn.Conv2d) else output
        means[name] = rows.reshape(len(part), -1, rows.shape[-1]).abs().mean(1)[:, :512]
        if len(means) == len(units):
            raise _AllSeen

    middle = []
    for part in images.split(CHUNK):
        with watching(units, see, activated=True), suppress(_AllSeen):
            model.features(part.images)
        middle.append(torch.cat(list(means.values()), 1))
        means.clear()
    return torch.cat(middle)


def _unit_features(images: Batch) -> Tensor:
    return normalize(torch.cat([part.features for part in images.split(CHUNK)]))


def _thumbnails(images: Batch) -> Tensor:
    return torch.cat([adaptive_avg_pool2d(part.images.cpu(), 32) for part in images.split(CHUNK)])


def _looks(images: Batch) -> Tensor:
    return torch.cat([looks(part.images) for part in images.split(CHUNK)])


def _nearest_distance(features: Tensor, source: Tensor) -> Tensor:
    """The cosine distance to the nearest source image."""
    return 1 - (features @ source.T).amax(1)


def _beyond_content(statistics: ImageStatistics, points: np.ndarray) -> bool:
    """Whether the points lie further from every mix of classes than a new class would put them.

    Each source class in turn stands for a new one. Two things are compared: the squared residual
    from the hull of the classes, less sampling noise, and its share of the mean's whole move.
    """

    def residual_and_share(known: ImageStatistics, own: np.ndarray) -> tuple[float, float]:
        residual = np.square(known.residual(own)).sum() - own.var(0).sum() / len(own)
        return residual, residual / max(np.square(own.mean(0)).sum(), 1e-9)

    means = statistics.class_means
    if len(means) < 3:
        return statistics.differ(points)
    as_if_new = [
        residual_and_share(replace(statistics, class_means=np.delete(means, place, 0)), mean[None])
        for place, mean in enumerate(means[:200])
    ]
    (large_residual, _), (_, large_share) = np.quantile(as_if_new, [0.95, 0.8], axis=0)
    residual, share = residual_and_share(statistics, points)
    return bool(residual > min(large_residual, 0.3) or share > max(large_share, 0.5))
