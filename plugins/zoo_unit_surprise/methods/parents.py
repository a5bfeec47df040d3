"""The surprise of a unit's parents."""

from collections.abc import Mapping

import torch
from torch import Tensor

from zoo_builtin.nn.units import UnitLayer


def parent_surprise(layer: UnitLayer, surprise: Mapping[str, Tensor]) -> Tensor:
    """Equation 2: each unit's parents' surprise, averaged by the size of its weights."""
    weight, groups = layer.weights.weight.detach(), getattr(layer.weights, "groups", 1)
    if not layer.parents:
        return weight.new_zeros(len(layer))
    sizes = weight.abs().view(len(layer), -1) if weight.dim() == 2 else weight.abs().sum((2, 3))
    inputs, parents = sizes.shape[1] * groups, [surprise[name] for name in layer.parents]
    if sum(map(len, parents)) == inputs:  # One parent, or several side by side.
        incoming = torch.cat(parents)
    else:
        incoming = torch.stack([_spread(parent, inputs) for parent in parents]).mean(0)
    weighted = sizes.unflatten(0, (groups, -1)) @ incoming.view(groups, -1, 1)
    return weighted.flatten() / sizes.sum(1).clamp_min(1e-30)


def _spread(parent: Tensor, inputs: int) -> Tensor:
    """A parent layer's surprise at each of a child's inputs."""
    if inputs % len(parent) == 0:  # The same channels, or their flattened positions.
        return parent.repeat_interleave(inputs // len(parent))
    if len(parent) % inputs == 0:  # Attention's queries, keys and values.
        return parent.view(-1, inputs).mean(0)
    return parent.mean().expand(inputs)
