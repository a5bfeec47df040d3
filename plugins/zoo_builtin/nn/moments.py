"""Give each channel the mean and variance that the source would give it for these classes.

Plain batch normalisation matches the source's whole mix of classes, so it mistakes another mix
for a change of appearance and erases it. Here the aim is the source's moments under that mix.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from zoo import Labelled, Logits, Model
from zoo_builtin.nn.norms import BatchNorm

CHUNK = 64
TRUST = 4
"""The expected moments count as this many images, and a class's as one more of any class."""


def balanced(source: Labelled, most: int) -> Labelled:
    """About `most` of these images, as evenly over their classes as they allow."""
    labels = source.labels["class"].cpu().numpy()
    order = labels.argsort(kind="stable")
    ranks = np.arange(len(labels)) - labels[order].searchsorted(labels[order])
    return source[np.sort(order[ranks.argsort(kind="stable")[:most]])]


def taps(model: Model) -> dict[str, nn.Module]:
    """The batch normalisations or, without any, the layers whose weights can take a correction."""
    named = dict(model.body.named_modules())
    norms: dict[str, nn.Module] = {
        name: norm
        for name, norm in named.items()
        if isinstance(norm, BatchNorm) and norm.track_running_stats
    }
    return norms or {
        name: module
        for name, module in named.items()
        if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None
    }


@contextmanager
def _watching(model: Model, see: Callable[[str, Tensor], Tensor | None]) -> Iterator[None]:
    """As the model runs, `see` gets each tap's (N, ..., channels) values, and may replace them."""

    def before(name: str, module: nn.Module, inputs: tuple[Tensor]) -> None:
        see(name, inputs[0].movedim(1, -1))

    def after(name: str, module: nn.Module, inputs: object, output: Tensor) -> Tensor | None:
        axis = 1 if isinstance(module, nn.Conv2d) else -1
        new = see(name, output.movedim(axis, -1))
        return None if new is None else new.movedim(-1, axis)

    with ExitStack() as hooks, torch.no_grad():
        for name, tap in taps(model).items():
            if isinstance(tap, BatchNorm):
                hooks.enter_context(tap.register_forward_pre_hook(partial(before, name)))
            else:
                hooks.enter_context(tap.register_forward_hook(partial(after, name)))
        yield


def class_moments(
    model: Model, source: Labelled, run: Callable[[Labelled], object]
) -> dict[str, Tensor]:
    """For each tap, the (2, classes, channels) means of its values and of their squares.

    `run` passes each part of the source through the model once, and may note more on the way.
    """
    classes, sums = len(model.classes["class"]), dict[str, Tensor]()

    def add(members: Tensor, name: str, x: Tensor) -> None:
        # Windowed attention has several rows for each image.
        x = x.float().reshape(len(members), -1, x.shape[-1])
        sums[name] = sums.get(name, 0) + members.T @ torch.stack([x.mean(1), x.square().mean(1)])

    for part in source.split(CHUNK):
        members = one_hot(part.labels["class"], classes).float()
        with _watching(model, partial(add, members)):
            run(part)
    sizes = source.labels["class"].bincount(minlength=classes)[:, None]
    return {
        f"moments/{name}": (own + own.sum(1, keepdim=True) / len(source)) / (sizes + 1)
        for name, own in sums.items()
    }


def restore_moments(
    model: Model, source: Model, stored: Mapping[str, Tensor], images: Tensor, mix: Tensor
) -> Logits:
    """Make `model` the source, corrected for these images of this mix. Returns their logits."""
    own, original = taps(model), taps(source)
    for name, tap in own.items():
        tap.load_state_dict(original[name].state_dict())
    share = len(images) / (len(images) + TRUST)

    def correct(name: str, x: Tensor) -> Tensor | None:
        tap, rows = own[name], x.float().reshape(-1, x.shape[-1])
        aim, square = mix @ stored[f"moments/{name}"]
        spread = (square - aim.square()).clamp_min(0)
        mean, variance = torch.batch_norm_update_stats(rows, None, None, 0)
        floor = 1e-3 * spread.mean() + 1e-8
        scale = ((spread + floor) / (variance + floor)) ** (share / 2)
        shift = mean.lerp(aim, share) - scale * mean
        if isinstance(tap, BatchNorm):
            assert tap.running_mean is not None and tap.running_var is not None
            tap.running_mean.sub_(shift).div_(scale)
            tap.running_var.add_(tap.eps).div_(scale.square()).sub_(tap.eps).clamp_(min=0)
            return None
        assert isinstance(tap, nn.Conv2d | nn.Linear) and tap.bias is not None
        tap.weight.mul_(scale.view(-1, *[1] * (tap.weight.dim() - 1)))
        tap.bias.mul_(scale).add_(shift)
        return x * scale + shift

    with _watching(model, correct):
        return model(images)
