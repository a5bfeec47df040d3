"""A network's *units*, and the layers at which they are read.

A unit is one number for each image: a channel's mean where it enters a normalisation, or a feature.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from math import ceil

import torch
from torch import Tensor, nn

from zoo import Model
from zoo_builtin.nn.moments import correctable_layers
from zoo_builtin.nn.norms import BatchNorm
from zoo_builtin.nn.portable import without_autocast

ImageNorm = nn.GroupNorm | nn.LayerNorm | nn.RMSNorm
"""These normalise each image alone."""
Norm = BatchNorm | ImageNorm


def probed_layers(model: Model) -> list[str]:
    """The settable layers, and the normalisations or, without any, the linear maps."""
    modules, settable = dict(model.body.named_modules()), settable_layers(model)
    has_norms = any(isinstance(module, Norm) for module in modules.values())
    kind = Norm if has_norms else nn.Conv2d | nn.Linear
    chosen = [name for name, own in modules.items() if name in settable or isinstance(own, kind)]
    return _running_once(model, chosen)


def settable_layers(model: Model) -> list[str]:
    """Those whose moments can be set outright.

    None lies behind a layer normalisation, so in a transformer it is the patch embedding alone.
    """
    modules = takewhile(
        lambda named: not isinstance(named[1], ImageNorm), model.body.named_modules()
    )
    reached = dict(modules)
    correctable = [name for name in correctable_layers(model) if name in reached]
    return _running_once(model, correctable)


def _running_once(model: Model, layers: list[str]) -> list[str]:
    """In running order, those of these layers that run once, on a row for each image."""
    rows: dict[str, list[int]] = {}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        rows.setdefault(name, []).append(len(inputs[0]) if inputs else 0)

    with ExitStack() as hooks, torch.no_grad():
        for name in layers:
            layer = model.body.get_submodule(name)
            hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        model.features(model.mean.new_zeros(2, 3, model.size, model.size))
    return [name for name, calls in rows.items() if calls == [2]]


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


def settable_values(layer: nn.Module, x: Tensor) -> Tensor:
    """(images, positions, channels): a batch normalisation's input x, or another layer's output."""
    values = x if isinstance(layer, BatchNorm) else layer.forward(x)
    values = values if isinstance(layer, nn.Linear) else values.movedim(1, -1)
    return values.reshape(len(x), -1, values.shape[-1])


def measure_units(
    model: Model,
    layers: list[str],
    images: Tensor,
    read: Callable[[nn.Module, Tensor], Tensor] = channel_means,
) -> tuple[Tensor, Tensor]:
    """The images' features, and their (images, units) units."""
    features, units = model.probe(images, layers, read)
    return features, torch.cat([units, features], 1)
