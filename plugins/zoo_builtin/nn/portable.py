"""torch's operations in forms that work on any device, and under autocast."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    """Keep float32 arithmetic on this tensor's device.

    A hook runs inside the backbone's autocast, where any matrix product would be bfloat16.
    """
    if not torch.amp.is_autocast_available(x.device.type):
        return nullcontext()
    return torch.autocast(x.device.type, enabled=False)


def average_pool(maps: Tensor, side: int) -> Tensor:
    """Adaptive average pooling. MPS has it only where `side` divides the maps' own."""
    if maps.is_mps:
        return adaptive_avg_pool2d(maps.cpu(), side).to(maps.device)
    return adaptive_avg_pool2d(maps, side)


def column_moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and biased variance, in float32."""
    if rows.is_cpu:  # Batch normalisation's kernel is far quicker there. MPS lacks it.
        running_mean, running_variance = torch.zeros(2, rows.shape[1])  # They set the type.
        return torch.batch_norm_update_stats(rows, running_mean, running_variance, 0)
    variance, mean = torch.var_mean(rows.float(), dim=0, correction=0)
    return mean, variance
