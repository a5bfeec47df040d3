"""Batch normalisation by a blend of the stored statistics and the batch's."""

from functools import partial

import torch
from torch import Tensor, nn

from zoo import batch_norms, masked_mean
from zoo_builtin.nn.norms import BatchNorm


class Blend:
    """Gives the batch's statistics a `share` in each normalisation of a model that evaluates.

    The layers stay, with any fused activation. Their input is mapped so that their stored
    statistics have the blend's effect, and gradients flow through the batch's share. For stored
    (m, v) and blended (m', v'), x becomes m + (x - m') sqrt((v + eps) / (v' + eps)).
    """

    def __init__(self, model: nn.Module, *, unbiased: bool, store: bool) -> None:
        self.share, self.unbiased, self.store = 0.0, unbiased, store
        self.mask: Tensor | None = None
        """The images whose statistics count, if not all."""
        for norm in batch_norms(model):
            norm.register_forward_pre_hook(partial(Blend._map, self))

    def _map(self, norm: BatchNorm, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        if not self.share or norm.running_mean is None or x.numel() == x.shape[1]:
            return x
        assert norm.running_var is not None
        values, shape = x.numel() // x.shape[1], (-1, *[1] * (x.dim() - 2))
        batch_mean = self._channel_means(x.to(norm.running_mean.dtype))
        batch_variance = self._channel_means((x - batch_mean.view(shape)).square())
        batch_variance = batch_variance * (values / (values - self.unbiased))
        mean = norm.running_mean.lerp(batch_mean, self.share)
        variance = norm.running_var.lerp(batch_variance, self.share)
        if self.mask is not None and values == len(self.mask):  # One value has no statistics.
            mean = mean.where(has_several := self.mask.sum() > 1, norm.running_mean)
            variance = variance.where(has_several, norm.running_var)
        if self.store:  # New tensors: the backward pass needs the old ones.
            norm.running_mean, norm.running_var = mean.detach(), variance.detach()
        scale = ((norm.running_var + norm.eps) / (variance + norm.eps)).sqrt()
        return torch.addcmul((norm.running_mean - scale * mean).view(shape), x, scale.view(shape))

    def _channel_means(self, x: Tensor) -> Tensor:
        positions = list(range(2, x.dim()))
        if self.mask is None:
            return x.mean([0, *positions])
        return masked_mean(x.mean(positions) if positions else x, self.mask)
