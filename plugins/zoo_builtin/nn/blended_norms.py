"""Batch normalisation by a blend of the stored statistics and the batch's."""

from functools import partial

import torch
from torch import Tensor, nn

from zoo import batch_norms
from zoo_builtin.nn.norms import BatchNorm


class Blend:
    """Gives the batch's statistics a `share` in each normalisation of a model that evaluates.

    The layers stay, with any fused activation. Their input is mapped so that their stored
    statistics have the blend's effect, and gradients flow through the batch's share. For stored
    (m, v) and blended (m', v'), x becomes m + (x - m') sqrt((v + eps) / (v' + eps)).
    """

    def __init__(self, model: nn.Module, *, unbiased: bool, store: bool) -> None:
        self.share, self.unbiased, self.store = 0.0, unbiased, store
        for norm in batch_norms(model):
            norm.register_forward_pre_hook(partial(Blend._map, self))

    def _map(self, norm: BatchNorm, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        if not self.share or norm.running_mean is None or x.numel() == x.shape[1]:
            return x
        assert norm.running_var is not None
        axes, shape = [0, *range(2, x.dim())], (-1, *[1] * (x.dim() - 2))
        mean = x.float().mean(axes)
        variance = (x - mean.view(shape)).square().sum(axes) / (
            x.numel() / len(mean) - self.unbiased
        )
        mean = norm.running_mean.lerp(mean, self.share)
        variance = norm.running_var.lerp(variance, self.share)
        if self.store:  # New tensors: the backward pass needs the old ones.
            norm.running_mean, norm.running_var = mean.detach(), variance.detach()
        scale = ((norm.running_var + norm.eps) / (variance + norm.eps)).sqrt()
        return torch.addcmul((norm.running_mean - scale * mean).view(shape), x, scale.view(shape))
