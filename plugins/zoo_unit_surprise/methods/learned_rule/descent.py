"""Fit a model to a support set, with a step of its own for each unit."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from zoo import Logits
from zoo_builtin.methods.few_shot.base import loss_of
from zoo_builtin.nn.units import Units

MOMENTUM = 0.8
UNDAMPED_WEIGHTS = 5000
"""A layer with more weights, n, overfits sooner. Its steps are multiplied by sqrt(this / n)."""

Examples = tuple[Tensor, dict[str, Tensor]]
"""Images and their labels."""


@dataclass(frozen=True)
class Support:
    """A support set, with the model that is to fit it."""

    classify: Callable[[Tensor], Logits]
    read: Callable[[Tensor], Examples]
    """Gives the images at these positions."""
    size: int

    def batches(self, batch_size: int) -> Iterator[Examples]:
        """Endless even batches of at most this size, shuffled anew for each pass."""
        while True:
            yield from map(
                self.read, torch.randperm(self.size).tensor_split(-(-self.size // batch_size))
            )

    def gradients(self, batch: Examples, units: Units) -> dict[str, tuple[Tensor, ...]]:
        """The gradients of a batch's loss, for each layer's parameters."""
        parameters = [p.requires_grad_() for layer in units.values() for p in layer.parameters()]
        loss = loss_of(self.classify(batch[0]), batch[1])
        found = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
        for parameter in parameters:
            parameter.requires_grad_(False)
        return {
            name: tuple(islice(found, len(layer.parameters()))) for name, layer in units.items()
        }


def unit_lengths(tensors: Iterable[Tensor]) -> Tensor:
    """Each unit's Euclidean length, over tensors that are shaped like its layer's parameters."""
    return torch.stack([t.reshape(len(t), -1).norm(dim=1) for t in tensors]).norm(dim=0)


def descend(
    units: Units, steps: Mapping[str, Tensor], support: Support, updates: int, batch_size: int
) -> None:
    """Update, in place, the units of the layers in `steps`.

    A unit moves along its momentum, over the root mean square of its gradient's lengths so far. So
    its step, which falls linearly to zero over the fit, is a share of its own first length.
    """
    moving = {name: units[name] for name in steps}
    reach, momenta, squares = {}, {}, {}
    for name, layer in moving.items():
        damping = min(UNDAMPED_WEIGHTS / layer.weights.weight.numel(), 1) ** 0.5
        reach[name] = damping * steps[name] * unit_lengths(layer.parameters())
        momenta[name] = [torch.zeros_like(parameter) for parameter in layer.parameters()]
        squares[name] = torch.zeros_like(reach[name])
    for done, batch in enumerate(islice(support.batches(batch_size), updates if moving else 0)):
        # The divisor makes up for the momentum's start at zero, as in Adam.
        schedule = (1 - done / updates) / (1 - MOMENTUM ** (done + 1))
        for name, gradients in support.gradients(batch, moving).items():
            squares[name].lerp_(unit_lengths(gradients).square(), 1 / (done + 1))
            rates = schedule * reach[name] / (squares[name].sqrt() + 1e-12)
            for parameter, momentum, gradient in zip(
                moving[name].parameters(), momenta[name], gradients, strict=True
            ):
                by_unit = rates.view(-1, *[1] * (parameter.dim() - 1))
                parameter.addcmul_(by_unit, momentum.lerp_(gradient, 1 - MOMENTUM), value=-1)
