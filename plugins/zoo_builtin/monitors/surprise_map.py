"""Where in the network a stream surprises the units (Eastwood, Mason and Williams, 2021)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from zoo import Batch, Logits, Model, Monitor, Outcome, Report, Source
from zoo_builtin.nn.patches import strongest_patches
from zoo_builtin.nn.units import Units, units_of
from zoo_builtin.stats.histograms import Histograms, surprise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHUNK = 64
PATCH_LAYERS = 6
"""The report shows patches for this many layers, evenly spaced."""
PATCH_UNITS = 5
"""And in each, for this many of the most surprised units."""


@dataclass(kw_only=True, eq=False)
class SurpriseOptions:
    """How surprise is measured, for the monitors and the methods that measure it."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"use_attribute_docstrings": True}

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
    """This many images of the stream make the map."""


class SurpriseMap(SurpriseOptions, Monitor):
    """Map each unit's surprise at the stream's first images."""

    citation = "Eastwood, Mason and Williams, Unit-level surprise in neural networks, 2021"
    calibration_options: ClassVar[tuple[str, ...]] = ("activations", "source_images")

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        sample = source.train.batch[: self.source_images]
        return Histograms.of(
            model,
            units_of(model),
            lambda: (batch.images for batch in sample.split(CHUNK)),
            activated=self.activations == "after",
        ).stored()

    def histograms(self) -> Histograms:
        """The source histograms."""
        return Histograms.restore(self.calibration, activated=self.activations == "after")

    def score(self, source: Tensor, target: Tensor) -> Tensor:
        """Each unit's surprise."""
        return surprise(source, target, self.measure, decimal=self.logarithm == "decimal")

    def start(self) -> None:
        self.batches: list[Batch] = []

    def observe(self, batch: Batch, logits: Logits) -> None:
        if (room := self.map_images - sum(map(len, self.batches))) > 0:
            self.batches.append(batch[:room])

    @torch.no_grad()
    def report(self) -> Report:
        if not self.batches:
            return Report(explanation="No images were mapped.")
        images = torch.cat([batch.images for batch in self.batches])
        units, histograms = units_of(self.model), self.histograms()
        with histograms.counting(units) as target:
            for chunk in images.split(CHUNK):
                self.model(chunk)
        scores = {name: self.score(histograms.source[name], target[name]) for name in units}
        shown = np.unique(np.linspace(0, len(units) - 1, PATCH_LAYERS).round().astype(int))
        most_surprised = {
            name: scores[name].argsort(descending=True)[:PATCH_UNITS]
            for name in np.array(list(units))[shown].tolist()
        }
        patches = strongest_patches(self.model, units, most_surprised, images[: 4 * CHUNK])
        share = (torch.cat(list(scores.values())) > self.alpha).float().mean()
        arrays, shares = {"alpha": np.array(self.alpha), "surprised_share": share.cpu().numpy()}, {}
        kinds = {
            "surprise": scores,
            "source": histograms.source,
            "target": target,
            "patches": patches,
        }
        for name, short in zip(units, short_names(self.model, units), strict=True):
            arrays |= {f"{k}/{short}": t[name].cpu().numpy() for k, t in kinds.items() if name in t}
            shares[short] = float((arrays[f"surprise/{short}"] > self.alpha).mean())
        explanation = f"{share.item():.0%} of the units are surprised."
        return Report(explanation=explanation, surprise=shares, arrays=arrays)

    @classmethod
    def figures(cls, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, "Figure"]]:
        from zoo_builtin.monitors.surprise_figures import surprise_figures

        yield from surprise_figures([one for one in outcomes if "alpha" in one.arrays])


def short_names(model: Model, units: Units) -> list[str]:
    """Each unit layer's name in recipes, where it is the only one in that layer."""
    owner = {module: name for name, part in model.layers.items() for module in part.modules()}
    owners = [owner.get(layer.weights, "") for layer in units.values()]
    return [
        short if short and owners.count(short) == 1 else full.removeprefix("body.")
        for short, full in zip(owners, units, strict=True)
    ]
