"""The moving averages of EATA and SAR, which begin at their first value."""

from collections.abc import Mapping

import torch
from torch import Tensor

RATE = 0.1


def update_average(average: Tensor, value: Tensor, when: Tensor) -> None:
    """If `when` is true, average = 0.9 average + 0.1 value. Zeros stand for no average yet."""
    updated = average.lerp(value.detach(), RATE).where(average.any(), value.detach())
    average.copy_(torch.where(when, updated, average))


def load_averages(averages: Mapping[str, Tensor], saved: Mapping[str, Tensor | float]) -> None:
    """Fill in those heads' that had begun."""
    for head, value in saved.items():
        averages[head].copy_(torch.as_tensor(value))
