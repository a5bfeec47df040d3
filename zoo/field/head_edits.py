"""Change the last layer of a model's head `class`: add outputs, or rescale its confidence."""

from copy import deepcopy

import torch
from scipy.optimize import brentq
from torch import Tensor, nn

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError

LOG_SCALES = (-5.0, 3.0)
"""The natural logarithms of the least and the greatest factor on the logits."""


def _last_layer(model: Model) -> nn.Linear | None:
    last = list(model.heads["class"].modules())[-1]
    return last if isinstance(last, nn.Linear) else None


def widened(model: Model, new: list[str]) -> Model:
    """With an output for each new class, which is never the best until it is trained."""
    if not new:
        return model
    model = deepcopy(model)
    if (last := _last_layer(model)) is None:
        raise ZooError("The model cannot take new classes: its head ends in no linear layer.")
    old_bias = last.weight.new_zeros(last.out_features) if last.bias is None else last.bias
    weight, bias = last.weight.mean(0).expand(len(new), -1), old_bias.mean().expand(len(new)) - 1
    last.weight = nn.Parameter(torch.cat([last.weight, weight]))
    last.bias = nn.Parameter(torch.cat([old_bias, bias]))
    last.out_features += len(new)
    model.classes["class"] += new
    return model


@torch.no_grad()
def recalibrate(model: Model, logits: Tensor, accuracy: float) -> float:
    """Set the temperature at which the mean confidence of these, its logits, is this accuracy.

    No answer changes. Returns the mean confidence that it has afterwards.
    """

    def confidence(log_scale: float) -> float:
        return (logits * torch.tensor(log_scale).exp()).softmax(1).amax(1).mean().item()

    if (last := _last_layer(model)) is None:
        return confidence(0)
    least, most = map(confidence, LOG_SCALES)
    aim = min(max(accuracy, least), most)
    log_scale = brentq(lambda x: confidence(x) - aim, *LOG_SCALES) if least < most else 0
    for parameter in last.parameters():
        parameter.mul_(torch.tensor(log_scale).exp().item())
    return confidence(log_scale)
