"""The Hebbian scan: equations 4 and 5 of "Learning to adapt to semantic shift"."""

import torch
from torch import Tensor

MIN_NORM = 1e-12
"""A row is never divided by a smaller norm."""


def scan(
    slots: Tensor, fresh: Tensor, x: Tensor, weight: Tensor, delta: Tensor, *rule: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """One step at a time, differentiated by autograd."""
    eta, a, b, c, d, e = rule
    outputs = []
    for pre, slot in zip(x, slots, strict=True):
        if len(fresh):
            reset = slot[:, None] >= 0
            weight = torch.where(reset, fresh[slot.clamp_min(0)], weight)
            delta = torch.where(reset, 0, delta)
        post = (weight @ pre)[:, None]
        delta = eta * (a * pre * post + b * pre + c * post - d * weight) + e * delta
        weight = torch.nn.functional.normalize(weight + delta, dim=1, eps=MIN_NORM)
        outputs.append(weight @ pre)
    return torch.stack(outputs), weight, delta
