"""Add outputs for new classes to a model's head `class`."""

from copy import deepcopy

import torch
from torch import nn

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError


def widened(model: Model, new: list[str]) -> Model:
    """With an output for each new class, which is never the best until it is trained."""
    if not new:
        return model
    model = deepcopy(model)
    last = list(model.heads["class"].modules())[-1]
    if not isinstance(last, nn.Linear):
        raise ZooError("The model cannot take new classes: its head ends in no linear layer.")
    old_bias = last.weight.new_zeros(last.out_features) if last.bias is None else last.bias
    weight, bias = last.weight.mean(0).expand(len(new), -1), old_bias.mean().expand(len(new)) - 1
    last.weight = nn.Parameter(torch.cat([last.weight, weight]))
    last.bias = nn.Parameter(torch.cat([old_bias, bias]))
    last.out_features += len(new)
    model.classes["class"] += new
    model.reference = model.reference and model.reference.history()
    return model
