"""Whether the target differs from the source, and at which level. See `docs/own_model.md`."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from zoo import Batch, Logits, Model, Report, Source
from zoo_builtin.monitors.surprise_map import CHUNK, SurpriseMap, SurpriseOptions
from zoo_builtin.nn.units import Units, units_of, watching
from zoo_builtin.stats.image_statistics import ImageStatistics, clipped
from zoo_builtin.stats.two_sample import mean_difference

DEPTHS = (0.5, 0.7)
"""Where content is read. Later layers tell the training images from others of their kind."""
NOVEL_SHARE = 0.3
"""With this share of images far from all the source's, the content is new, not just remixed."""
FINDINGS: dict[str, tuple[Literal["none", "low", "high"], str, str]] = {
    "none": ("none", "static", "The target does not differ from the source by more than chance."),
    "low": (
        "low",
        "auto",
        "The images look different: the change is in appearance, not in content.",
    ),
    "mix": ("high", "auto", "The images look as before, but show familiar things in another mix."),
    "new": (
        "high",
        "surprise_plus",
        "The images look as before, but many show things the source lacks.",
    ),
}
"""Each finding's level, recommended method and explanation."""


@dataclass(kw_only=True, eq=False)
class ShiftTestOptions(SurpriseOptions):
    """Those of the monitor, which the method of the same name passes on."""

    significance: Annotated[float, Field(ge=0.002, lt=1)] = 0.01
    """The chance of a false alarm."""
    least_effect: NonNegativeFloat = 0.002
    """A smaller difference is no shift, however many images show it. In variances per axis."""
    source_images: PositiveInt = 500
    """At most this many training images make the source histograms."""
    reference_images: PositiveInt = 2000
    """At most this many are compared with the target."""


class ShiftTestMonitor(ShiftTestOptions, SurpriseMap):
    """Test whether appearance or content shifted, and map the surprise."""

    citation = ""
    calibration_options = ("activations", "source_images", "reference_images")

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        reference, units = source.train[: self.reference_images], _middle_units(model)
        statistics = ImageStatistics.of(reference)
        middle, last = _content(model, units, reference.batch)
        # Validation images show how far an ordinary image lies that the model never trained on.
        ordinary = _nearest_distance(_content(model, units, source.validation.batch[:500])[1], last)
        points = torch.tensor(statistics.points(reference.batch)).float()
        stored = {"points": points, "middle": middle, "last": last, "far": ordinary.quantile(0.9)}
        return super().calibrate(model, source) | statistics.stored() | stored

    def start(self) -> None:
        super().start()
        self.statistics = ImageStatistics.restore(self.calibration)
        self.units = _middle_units(self.model)
        self.whitened: list[np.ndarray] = []
        self.middle: list[Tensor] = []
        self.distances: list[Tensor] = []

    def observe(self, batch: Batch, logits: Logits) -> None:
        super().observe(batch, logits)
        middle, last = _content(self.model, self.units, batch)
        self.whitened.append(self.statistics.whitened(batch))
        self.middle.append(middle)
        self.distances.append(_nearest_distance(last, self.calibration["last"]))

    def report(self) -> Report:
        stored, whitened = self.calibration, np.concatenate(self.whitened)
        points, scores = clipped(whitened), torch.cat(self.distances).cpu().numpy()
        tests = [
            mean_difference(stored["points"].cpu(), torch.tensor(points).float()),
            mean_difference(stored["middle"], torch.cat(self.middle)),
        ]
        # Bonferroni's correction, for the two tests.
        appearance, content = (
            len(tests) * p_value <= self.significance and effect > self.least_effect
            for p_value, effect in tests
        )
        if not (appearance or content):
            finding = "none"
        elif appearance and _beyond_content(self.statistics, points):
            finding, scores = "low", np.linalg.norm(whitened, axis=1)
        else:
            finding = "new" if (scores > stored["far"].item()).mean() > NOVEL_SHARE else "mix"
        level, recommended, explanation = FINDINGS[finding]
        return replace(
            super().report(),
            explanation=explanation,
            level=level,
            p_value=min(1, len(tests) * min(p_value for p_value, _ in tests)),
            recommended=recommended,
            image_scores=scores,
        )


def _middle_units(model: Model) -> Units:
    heads = set(model.heads.modules())
    body = [(name, layer) for name, layer in units_of(model).items() if layer.weights not in heads]
    return dict(body[int(depth * (len(body) - 1))] for depth in DEPTHS)


@torch.no_grad()
def _content(model: Model, units: Units, images: Batch) -> tuple[Tensor, Tensor]:
    """Each image's mean absolute activation of these units, and its normalised features."""
    means: dict[str, Tensor] = {}

    def see(name: str, output: Tensor) -> None:
        rows = output.movedim(1, -1) if isinstance(units[name].weights, nn.Conv2d) else output
        means[name] = rows.reshape(len(part), -1, rows.shape[-1]).abs().mean(1)[:, :512]

    middle, last = [], []
    with watching(units, see, activated=True):
        for part in images.split(CHUNK):
            last.append(normalize(model.features(part.images)))
            middle.append(torch.cat(list(means.values()), 1))
    return torch.cat(middle), torch.cat(last)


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
