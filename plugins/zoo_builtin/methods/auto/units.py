"""A network's *units*, and what the reference keeps of them.

A unit is one number for each image: a channel's mean where it enters a normalisation, or a feature.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from math import ceil
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from zoo import Labelled, Model
from zoo_builtin.nn.moments import class_moments, correctable_layers
from zoo_builtin.nn.norms import BatchNorm
from zoo_builtin.nn.portable import without_autocast
from zoo_builtin.stats.stored import flattened, group_of

ImageNorm = nn.GroupNorm | nn.LayerNorm | nn.RMSNorm
"""These normalise each image alone."""
Norm = BatchNorm | ImageNorm


def probed_layers(model: Model) -> list[str]:
    """The normalisations or, without any, the convolutions and linear layers, in running order.

    Each runs once, on a row for each image.
    """
    modules = dict(model.body.named_modules())
    has_norms = any(isinstance(module, Norm) for module in modules.values())
    rows: dict[str, list[int]] = {}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        rows.setdefault(name, []).append(len(inputs[0]) if inputs else 0)

    with ExitStack() as hooks, torch.no_grad():
        for name, module in modules.items():
            if isinstance(module, Norm if has_norms else nn.Conv2d | nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(partial(record, name)))
        model.features(model.mean.new_zeros(2, 3, model.size, model.size))
    return [name for name, calls in rows.items() if calls == [2]]


def settable_layers(model: Model) -> list[str]:
    """Those whose moments can be set outright.

    None lies behind a layer normalisation, so in a transformer it is the patch embedding alone.
    """
    modules = takewhile(
        lambda named: not isinstance(named[1], ImageNorm), model.body.named_modules()
    )
    reached = dict(modules)
    return [name for name in correctable_layers(model) if name in reached]


def early_half(moments: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those of the early layers, which respond to how images look more than to what they show."""
    return dict(list(moments.items())[: ceil(len(moments) / 2)])


def channel_means(layer: nn.Module, x: Tensor) -> Tensor:
    """The units of a layer's input. A sequence's first token is often its class token."""
    if x.dim() == 2:
        return x.float()
    if x.dim() == 3 and not isinstance(layer, BatchNorm | nn.GroupNorm):
        weights = torch.eye(2, x.shape[1], dtype=x.dtype, device=x.device)
        weights[1].fill_(1 / x.shape[1])
        with without_autocast(x):  # As one product, the backward pass writes x's gradient once.
            return (weights @ x).flatten(1).float()
    is_last = isinstance(layer, nn.Linear) or (
        isinstance(layer, nn.LayerNorm | nn.RMSNorm) and x.shape[1] != layer.normalized_shape[0]
    )
    positions = range(1, x.dim() - 1) if is_last else range(2, x.dim())
    return x.mean(tuple(positions), dtype=torch.float32)


def measure_units(model: Model, layers: list[str], images: Tensor) -> tuple[Tensor, Tensor]:
    """The images' features, and their (images, units) units."""
    features, units = model.probe(images, layers, channel_means)
    return features, torch.cat([units, features], 1)


@dataclass(frozen=True)
class UnitReference:
    """Three numbers for each unit, and two for each channel of a settable layer."""

    mean: Tensor
    variance: Tensor
    """Over the images."""
    between: Tensor
    """The part of that variance that lies between the classes."""
    mix: Tensor
    """Each class's share of the images."""
    moments: dict[str, Tensor]
    """By settable layer, as `restore_moments` takes them for a single class."""

    @classmethod
    def of(cls, model: Model, source: Labelled) -> Self:
        """From one pass over labelled images."""
        layers, classes = probed_layers(model), len(model.classes["class"])
        sums: dict[str, Tensor] = {}

        def add(part: Labelled) -> None:
            units = measure_units(model, layers, part.batch.images)[1]
            units = units - sums.setdefault("origin", units.mean(0))  # Or squares would cancel.
            members = one_hot(part.labels["class"], classes).to(units)
            sums["by class"] = sums.get("by class", 0) + members.T @ units
            sums["squares"] = sums.get("squares", 0) + units.square().sum(0)

        by_class = class_moments(model, source, add, settable_layers(model))
        sizes, count = source.labels["class"].bincount(minlength=classes), len(source)
        mean, present = sums["by class"].sum(0) / count, int(sizes.count_nonzero())
        variance = (sums["squares"] / count - mean.square()).clamp_min(0)
        explained = (sums["by class"].square() / sizes.clamp_min(1)[:, None]).sum(0)
        within = (sums["squares"] - explained).clamp_min(0) / max(count - present, 1)
        # Few classes say little of others, so one more counts, which explains all the variance.
        between = (variance - within).clamp_min(0).lerp(variance, 1 / present)
        weights = (sizes + 1) / (count + classes)
        moments = {name: (weights @ own)[:, None] for name, own in by_class.items()}
        return cls(sums["origin"] + mean, floored(variance), between, sizes / count, moments)

    def stored(self) -> dict[str, Tensor]:
        """As tensors, for a calibration."""
        tensors = dict(vars(self))
        return flattened(moments=tensors.pop("moments"), units=tensors)

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """The inverse of `stored`."""
        return cls(**group_of(stored, "units"), moments=group_of(stored, "moments"))


def floored(variance: Tensor) -> Tensor:
    """So that a dead unit does not count as infinitely surprised."""
    return variance + 1e-3 * variance.median() + 1e-12
