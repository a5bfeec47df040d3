"""Whether the target differs from the source, and at which level."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from zoo import Batch, Logits, Model, Source, Target
from zoo_builtin.monitors.surprise_map import CHUNK, Mapped, units_of
from zoo_builtin.nn.units import watching
from zoo_builtin.stats.image_statistics import Looks
from zoo_builtin.stats.two_sample import mean_difference

DEPTHS = (0.5, 0.7)
"""Where content is read. Later layers tell the training images from others of their kind."""
NOVEL = 0.3
"""With this share of images far from all the source's, the content is new, not just remixed."""

FINDINGS = {
    "none": ("static", "The target does not differ from the source by more than chance."),
    "low": ("auto", "The images look different: the change is in appearance, not in content."),
    "mix": ("auto", "The images look as before, but show familiar things in another mix."),
    "new": ("surprise_plus", "The images look as before, but many show things the source lacks."),
}


class ShiftTest(Mapped):
    """Test whether appearance or content shifted, and map the surprise. It adapts nothing."""

    frozen_backbone = True

    significance: Annotated[float, Field(ge=0.002, lt=1)] = 0.01
    """The chance of a false alarm."""
    least_effect: NonNegativeFloat = 0.002
    """A smaller difference is no shift, however many images show it. In variances per axis."""
    source_images: PositiveInt = 500
    """At most this many training images make the source histograms."""
    reference_images: PositiveInt = 2000
    """At most this many are compared with the target."""

    def offline(self, shots: int) -> bool:
        return True

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        reference = source.train[: self.reference_images]
        looks, (middle, last) = Looks.of(reference), _content(model, reference.batch)
        points = torch.tensor(looks.points(reference.batch)).float()
        # Validation images may be new to the model, as the target's are.
        usual = _remoteness(_content(model, source.validation.batch[:500])[1], last)
        stored = {"points": points, "middle": middle, "last": last, "far": usual.quantile(0.9)}
        return super().calibrate(model, source) | looks.stored() | stored

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        stored, looks = self.calibration, Looks.restore(self.calibration)
        points, (middle, last) = looks.points(target.stream), _content(self.model, target.stream)
        tests = [
            mean_difference(stored["points"].cpu(), torch.tensor(points).float()),
            mean_difference(stored["middle"], middle),
        ]
        self.p_value = min(1, len(tests) * min(p_value for p_value, _ in tests))
        passed = [
            len(tests) * p_value <= self.significance and effect > self.least_effect
            for p_value, effect in tests
        ]
        self.scores = _remoteness(last, stored["last"]).cpu().numpy()
        if not any(passed):
            self.finding = "none"
        elif passed[0] and _beyond_content(looks, points):
            self.finding, self.scores = "low", looks.strangeness(target.stream)
        else:
            self.finding = "new" if (self.scores > stored["far"].item()).mean() > NOVEL else "mix"
        self.keep_for_map(target.stream)

    def predict(self, batch: Batch) -> Logits:
        return batch.logits

    def explain(self) -> str:
        return FINDINGS[self.finding][1]

    def arrays(self) -> dict[str, np.ndarray]:
        level = "high" if self.finding in ("mix", "new") else self.finding
        found = {"level": level, "recommended": FINDINGS[self.finding][0], "p_value": self.p_value}
        arrays = {name: np.array(value) for name, value in found.items()}
        return self.map_of(self.model) | arrays | {"image_surprise": self.scores}


@torch.no_grad()
def _content(model: Model, images: Batch) -> tuple[Tensor, Tensor]:
    """Each image's mean activations in the middle of the network, and its final features."""
    heads = set(model.heads.modules())
    body = [(name, u) for name, u in units_of(model).items() if u.weights not in heads]
    units = dict(body[int(depth * (len(body) - 1))] for depth in DEPTHS)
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


def _remoteness(features: Tensor, source: Tensor) -> Tensor:
    """The cosine distance to the nearest source image."""
    return 1 - (features @ source.T).amax(1)


def _beyond_content(looks: Looks, points: np.ndarray) -> bool:
    """Whether the looks moved further from any mix of classes than a new class would move them.

    Each source class in turn stands for a new one.
    """

    def measures(known: Looks, own: np.ndarray) -> tuple[float, float]:
        way = np.square(known.unexplained(own)).sum() - own.var(0).sum() / len(own)
        return way, way / max(np.square(own.mean(0)).sum(), 1e-9)

    if len(looks.classes) < 3:
        return looks.excess(points) > 1
    new = [
        measures(replace(looks, classes=np.delete(looks.classes, place, 0)), mean[None])
        for place, mean in enumerate(looks.classes[:200])
    ]
    (far, _), (_, sideways) = np.quantile(new, [0.95, 0.8], axis=0)
    distance, share = measures(looks, points)
    return bool(distance > min(far, 0.3) or share > max(sideways, 0.5))
