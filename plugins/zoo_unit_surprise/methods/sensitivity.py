"""What else a unit may know of itself, besides its surprise (*Unit-level surprise*, section 3)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from zoo import Labelled, Model
from zoo_builtin.methods.few_shot.base import loss_of
from zoo_builtin.nn.units import UnitLayer, Units

FISHER_IMAGES = 2000
FISHER_BATCH = 32


def sensitivities(model: Model, units: Units, train: Labelled) -> dict[str, Tensor]:
    """Each unit's `importance/` and `uncertainty/`, from the diagonal Fisher information F.

    Importance is the sum of F w^2, about the loss that removing the unit would add.
    Uncertainty is its weights' mean variance in a Laplace approximation with a unit prior.
    """
    weights = [layer.weights.weight.requires_grad_() for layer in units.values()]
    fisher, sample = [torch.zeros_like(weight) for weight in weights], train[:FISHER_IMAGES]
    for part in sample.split(FISHER_BATCH):
        loss = loss_of(model(part.batch.images), part.labels)
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        for total, gradient in zip(fisher, gradients, strict=True):
            total += (len(part) * gradient) ** 2 / len(sample)
    found = {}
    for name, weight, own in zip(units, weights, fisher, strict=True):
        found[f"importance/{name}"] = (own * weight.detach() ** 2).flatten(1).sum(1)
        found[f"uncertainty/{name}"] = (1 / (1 + len(train) * own)).flatten(1).mean(1)
    return found


def relative_gradient(layer: UnitLayer, gradients: Mapping[Tensor, Tensor]) -> Tensor:
    """The length of each unit's gradient over that of its weights; 0 where there is none."""
    weight = layer.weights.weight
    if weight not in gradients:
        return weight.new_zeros(len(layer))
    return gradients[weight].flatten(1).norm(dim=1) / weight.flatten(1).norm(dim=1).clamp_min(1e-12)
