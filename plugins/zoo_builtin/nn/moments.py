"""Give each channel the mean and variance that the source would give it for a mix of classes.

Plain batch normalisation matches the source's whole mix of classes, so it mistakes another mix
for a change of appearance and erases it. Here the aim is the source's moments under that mix.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import one_hot

from zoo import Labelled, Logits, Model
from zoo_builtin.nn.norms import BatchNorm
from zoo_builtin.nn.portable import column_moments, without_autocast

CHUNK = 64
FARTHEST_MEAN = 2.0
"""In the source's deviations. No sampling error moves a channel's mean farther."""
PRIOR_STRENGTH = 4
"""In images. The moments of n images are corrected by the share n / (n + this) of the way."""


def correctable_layers(model: Model) -> list[str]:
    """The body's batch normalisations or, without any, its layers that can take a correction."""
    modules = dict(model.body.named_modules())
    norms = [n for n, m in modules.items() if isinstance(m, BatchNorm) and m.track_running_stats]
    if norms:
        return norms
    layers = {
        name: module
        for name, module in modules.items()
        if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None
    }
    of_one, of_two = (_calls(model, layers, images) for images in (1, 2))
    # A layer must run once, and on the images: Swin V2 also runs some on a table of positions.
    return [
        name
        for name, layer in layers.items()
        if len(of_two[name]) == 1
        and of_two[name][0][0].numel() == 2 * of_one[name][0][0].numel()
        and _scales_with_its_parameters(layer, of_one[name][0])
    ]


@torch.no_grad()
def _calls(
    model: Model, layers: Mapping[str, nn.Module], images: int
) -> dict[str, list[tuple[Tensor, ...]]]:
    """The arguments of each call of each layer, in a pass over this many images."""
    calls: dict[str, list[tuple[Tensor, ...]]] = {name: [] for name in layers}
    ramp = torch.linspace(0, 1, model.size, device=model.device)
    with ExitStack() as hooks:
        for name, layer in layers.items():
            record = partial(lambda own, _, inputs: own.append(inputs), calls[name])
            hooks.enter_context(layer.register_forward_pre_hook(record))
        model.features(ramp.expand(images, 3, model.size, model.size))
    return calls


def _scale_name(layer: nn.Module) -> str:
    """The parameter that scales each output. NFNets standardise `weight`, and have a `gain`."""
    return "gain" if isinstance(getattr(layer, "gain", None), nn.Parameter) else "weight"


@torch.no_grad()
def _scales_with_its_parameters(layer: nn.Module, inputs: tuple[Tensor, ...]) -> bool:
    """Whether doubling its scale and bias doubles its output, so that a correction can be kept."""
    own, names = dict(layer.named_parameters(recurse=False)), (_scale_name(layer), "bias")
    if not own.keys() >= set(names):  # Reparametrised, as by weight normalisation.
        return False
    inputs = (inputs[0].to(own["bias"].dtype), *inputs[1:])
    doubled = functional_call(layer, {name: 2 * own[name] for name in names}, inputs)
    return torch.allclose(doubled, 2 * layer(*inputs), rtol=1e-3, atol=1e-5)


@contextmanager
def _hooked(
    model: Model, names: Collection[str], see: Callable[[str, Tensor], Tensor | None]
) -> Iterator[None]:
    """As the model runs, `see` gets each layer's float32 (N, ..., channels) values.

    These are a batch normalisation's input, or another layer's output, which `see` may replace.
    """

    def before(name: str, module: nn.Module, inputs: tuple[Tensor]) -> None:
        with without_autocast(inputs[0]):
            see(name, inputs[0].movedim(1, -1).float())

    def after(name: str, module: nn.Module, inputs: object, output: Tensor) -> Tensor | None:
        axis = 1 if isinstance(module, nn.Conv2d) else -1
        with without_autocast(output):
            new = see(name, output.movedim(axis, -1).float())
        return None if new is None else new.movedim(-1, axis).to(output.dtype)

    with ExitStack() as hooks, torch.no_grad():
        for name in names:
            layer = model.body.get_submodule(name)
            if isinstance(layer, BatchNorm):
                hooks.enter_context(layer.register_forward_pre_hook(partial(before, name)))
            else:
                hooks.enter_context(layer.register_forward_hook(partial(after, name)))
        yield


def class_moments(
    model: Model, source: Labelled, run: Callable[[Labelled], object], layers: Collection[str]
) -> dict[str, Tensor]:
    """For each of these layers, the (2, classes, channels) means of its values and squares.

    `run` passes each part of the source through the model once, and may note more on the way.
    Each class counts one more image, the mean of all, so that an absent class has moments too.
    """
    classes, sums = len(model.classes["class"]), dict[str, Tensor]()

    def add(members: Tensor, name: str, x: Tensor) -> None:
        x = x.reshape(len(members), -1, x.shape[-1])  # Windowed attention has rows for each window.
        sums[name] = sums.get(name, 0) + members.T @ torch.stack([x.mean(1), x.square().mean(1)])

    for part in source.split(CHUNK):
        members = one_hot(part.labels["class"], classes).float()
        with _hooked(model, layers, partial(add, members)):
            run(part)
    sizes = source.labels["class"].bincount(minlength=classes)[:, None]
    return {
        name: (own + own.sum(1, keepdim=True) / len(source)) / (sizes + 1)
        for name, own in sums.items()
    }


def stored_moments(norm: BatchNorm) -> Tensor:
    """Its running mean and mean square, as `class_moments` would give them for a single class."""
    assert norm.running_mean is not None and norm.running_var is not None
    return torch.stack([norm.running_mean, norm.running_var + norm.running_mean.square()])[:, None]


def settings_of(layer: nn.Module) -> tuple[Tensor, Tensor]:
    """The two tensors of a correctable layer that hold a correction."""
    if isinstance(layer, BatchNorm):
        return layer.get_buffer("running_mean"), layer.get_buffer("running_var")
    return layer.get_parameter("bias"), layer.get_parameter(_scale_name(layer))


@torch.no_grad()
def fold_into(layer: nn.Module, scale: Tensor, shift: Tensor) -> None:
    """Map each channel x to scale x + shift: a batch normalisation's input, or else the output."""
    if isinstance(layer, BatchNorm):
        mean, variance = settings_of(layer)
        mean.sub_(shift).div_(scale)
        variance.add_(layer.eps).div_(scale.square()).sub_(layer.eps).clamp_(min=0)
    else:
        bias, weight = settings_of(layer)
        bias.mul_(scale).add_(shift)
        weight.mul_(scale.view(-1, *[1] * (weight.dim() - 1)))


def restore_moments(
    model: Model,
    source: Model,
    moments: Mapping[str, Tensor],
    images: Tensor,
    mix: Tensor,
) -> Logits:
    """Correct `model`, a copy of the source, for these images of this mix. Returns their logits.

    Layer by layer, a channel with mean m and variance v, where the source would have m' and v',
    becomes a x + b, where a = (v' / v)^(s / 2) and b moves the mean to m + s (m' - m). The share
    s is n / (n + PRIOR_STRENGTH). The map goes into the layer's running statistics, or
    else its parameters, in the place of any earlier correction.
    """
    layers = {name: model.body.get_submodule(name) for name in moments}
    for name, layer in layers.items():
        original = source.body.get_submodule(name)
        statistics = original.named_buffers() if isinstance(layer, BatchNorm) else ()
        layer.load_state_dict(dict(statistics) or original.state_dict(), strict=False)
    share = len(images) / (len(images) + PRIOR_STRENGTH)

    def correct(name: str, x: Tensor) -> Tensor | None:
        layer = layers[name]
        source_mean, source_square = mix @ moments[name]
        source_variance = (source_square - source_mean.square()).clamp_min(0)
        mean, variance = column_moments(x.reshape(-1, x.shape[-1]))
        floor = 1e-3 * source_variance.mean() + 1e-8  # Keeps a dead channel's ratio near 1.
        ratio = (source_variance + floor) / (variance + floor)
        scale = ratio ** (share / 2)
        # Else the part of a vast offset that is left in would still drown a faint picture.
        reach = FARTHEST_MEAN * (source_variance + floor).sqrt()
        near = mean.clamp(source_mean - reach, source_mean + reach)
        shift = near.lerp(source_mean, share) - scale * mean
        fold_into(layer, scale, shift)
        return None if isinstance(layer, BatchNorm) else x * scale + shift

    with _hooked(model, moments, correct):
        return model(images)
