"""What methods that measure surprise share: source histograms, and the map in the report."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from zoo import Batch, Method, Model, Outcome, Source
from zoo_builtin.nn.patches import strongest_patches
from zoo_builtin.nn.units import Units, trace
from zoo_builtin.stats.histograms import Histograms, surprise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHUNK = 64
PATCH_LAYERS, PATCH_UNITS = 6, 5


def units_of(model: Model) -> Units:
    """The model's units."""
    return trace(model, torch.zeros(2, 3, model.size, model.size, device=model.device))


def short_names(model: Model, units: Units) -> list[str]:
    """Each unit layer's name in recipes, where it is the only one in that layer."""
    owner = {module: name for name, part in model.layers.items() for module in part.modules()}
    owners = [owner.get(layer.weights, "") for layer in units.values()]
    return [
        short if short and owners.count(short) == 1 else full.removeprefix("body.")
        for short, full in zip(owners, units, strict=True)
    ]


class Mapped(Method):
    """Maps the surprise of the stream's first images, for the report alone."""

    activations: Literal["before", "after"] = "before"
    """Bin each unit before or after its nonlinearity."""
    measure: Literal["kl", "increase"] = "kl"
    """The KL divergence, or the surprise increase of the paper's appendix C."""
    logarithm: Literal["decimal", "natural"] = "decimal"
    """The authors' code divides by ln 10; their text does not."""
    alpha: float = 0.01
    """A unit is surprised above this."""
    source_images: PositiveInt = 10_000
    """At most this many training images make the source histograms."""
    map_images: NonNegativeInt = 512
    """This many images of the stream make the report's surprise map."""

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        sample = source.train.batch[: self.source_images]
        return Histograms.of(
            model,
            units_of(model),
            lambda: (batch.images for batch in sample.split(CHUNK)),
            activated=self.activations == "after",
        ).stored()

    def histograms(self, units: Units) -> Histograms:
        """The source histograms."""
        return Histograms.restore(self.calibration, units, activated=self.activations == "after")

    def score(self, source: Tensor, target: Tensor) -> Tensor:
        """Each unit's surprise."""
        return surprise(source, target, self.measure, decimal=self.logarithm == "decimal")

    @cached_property
    def _first(self) -> list[Batch]:
        return []

    def keep_for_map(self, batch: Batch) -> None:
        """Call with each batch of the stream."""
        if (room := self.map_images - sum(map(len, self._first))) > 0:
            self._first.append(batch[:room])

    @torch.no_grad()
    def map_of(self, model: Model) -> dict[str, np.ndarray]:
        """The arrays from which `figures` draws this model's surprise."""
        if not self._first:
            return {}
        images, units = torch.cat([batch.images for batch in self._first]), units_of(model)
        histograms = self.histograms(units)
        with histograms.counting(units) as target:
            for chunk in images.split(CHUNK):
                model(chunk)
        scores = {name: self.score(histograms.source[name], target[name]) for name in units}
        shown = np.unique(np.linspace(0, len(units) - 1, PATCH_LAYERS).round().astype(int))
        chosen = {
            name: scores[name].argsort(descending=True)[:PATCH_UNITS]
            for name in np.array(list(units))[shown].tolist()
        }
        patches = strongest_patches(model, units, chosen, images[: 4 * CHUNK])
        tensors = {
            "surprised_share": (torch.cat(list(scores.values())) > self.alpha).float().mean()
        }
        for name, short in zip(units, short_names(model, units), strict=True):
            tensors[f"surprise/{short}"] = scores[name]
            tensors[f"source/{short}"], tensors[f"target/{short}"] = (
                histograms.source[name],
                target[name],
            )
            if name in patches:
                tensors[f"patches/{short}"] = patches[name]
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return arrays | {"alpha": np.array(self.alpha)}

    @classmethod
    def figures(cls, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, "Figure"]]:
        from zoo_builtin.monitors.surprise_figures import surprise_figures

        yield from surprise_figures([one for one in outcomes if "alpha" in one.arrays])
        yield from super().figures(outcomes)
