"""What the learned rule knows of each unit."""

from collections.abc import Mapping
from typing import Literal, get_args

import torch
from torch import Tensor

from zoo_builtin.monitors.surprise_map import SurpriseMap
from zoo_builtin.nn.units import Units
from zoo_unit_surprise.methods.learned_rule.descent import Support, unit_lengths
from zoo_unit_surprise.methods.parents import parent_surprise

Input = Literal["surprise", "parents", "gradient", "importance", "depth"]
INPUTS: tuple[Input, ...] = get_args(Input)
GRADIENT_DECADES = 3
MOST_IMAGES = 256
"""At most this many support images give a unit's surprise and gradient."""


def describe_units(units: Units, support: Support, monitor: SurpriseMap) -> dict[str, Tensor]:
    """For each layer, its (units, inputs), which all lie within -2 and 2.

    The monitor's calibration must hold each layer's `importance/`. A gradient's size is its length
    times that of the unit's parameters. Like importance, that does not depend on how a ReLU
    network divides its scale among the layers.
    """
    histograms = monitor.histograms()
    with histograms.counting(units) as seen:
        gradients = support.gradients(next(support.batches(MOST_IMAGES)), units)
    surprise = {name: monitor.score(histograms.source[name], seen[name]) for name in units}
    importance = _relative({name: monitor.calibration[f"importance/{name}"] for name in units})
    described, depths = {}, torch.linspace(-2, 2, len(units)).tolist()
    for (name, layer), depth in zip(units.items(), depths, strict=True):
        gradient = unit_lengths(gradients[name]) * unit_lengths(layer.parameters())
        columns = {
            "surprise": _decades(surprise[name] / 0.03, 1.5),
            "parents": _decades(parent_surprise(layer, surprise) / 0.03, 1.5),
            "gradient": _decades(gradient / 0.1, GRADIENT_DECADES),
            "importance": _decades(importance[name], 3),
            "depth": torch.full_like(gradient, depth),
        }
        described[name] = torch.stack([columns[kind] for kind in INPUTS], 1)
    return described


def gradient_sizes(inputs: Tensor) -> Tensor:
    """Those of a layer's units, up to a common factor, from their inputs."""
    return 10 ** (inputs[:, INPUTS.index("gradient")] * GRADIENT_DECADES / 2)


def _relative(by_layer: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Over the median of all units."""
    median = torch.cat(list(by_layer.values())).median() + 1e-12
    return {name: values / median for name, values in by_layer.items()}


def _decades(ratios: Tensor, reach: float) -> Tensor:
    """A logarithmic scale that runs from -2 to 2 over `reach` factors of ten on each side of 1."""
    return ratios.clamp(10**-reach, 10**reach).log10() * 2 / reach
