"""Max pooling commutes with rising functions, which then have a quarter of the values to map."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad


def ends_with_relu_and_pooling(layers: nn.Sequential) -> bool:
    """Whether these are its last two layers, with no hook that would notice their order."""
    last = list(layers)[-2:]
    return [type(layer) for layer in last] == [nn.ReLU, nn.MaxPool2d] and not any(
        _has_hooks(layer) or getattr(layer, "return_indices", False) for layer in last
    )


def _has_hooks(layer: nn.Module) -> bool:
    return bool(
        layer._forward_pre_hooks
        or layer._forward_hooks
        or layer._backward_pre_hooks
        or layer._backward_hooks
    )


class PoolFirst(nn.Sequential):
    """Pools before its ReLU and, where it can, before the batch normalisation in front of that."""

    def forward(self, input: Tensor) -> Tensor:
        if not ends_with_relu_and_pooling(self):
            return super().forward(input)
        *layers, relu, pool = self
        for layer in layers[:-1]:
            input = layer(input)
        if layers and _can_follow_pooling(layers[-1], input):
            return relu(_normalised_after_pooling(layers[-1], pool, input))
        return relu(pool(layers[-1](input) if layers else input))


def _can_follow_pooling(norm: Any, x: Tensor) -> bool:
    """Whether this is a plain batch normalisation, on a CPU, of maps that need no gradient."""
    return (
        type(norm) is nn.BatchNorm2d
        and not torch.compiler.is_compiling()
        and "forward" not in vars(norm)
        and not _has_hooks(norm)
        and norm.affine
        and norm.momentum is not None
        and norm.running_mean is not None
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype == norm.running_mean.dtype == torch.float32
        and x.dim() == 4
        and x.numel() > x.shape[1]
        and not x.requires_grad
        and forward_ad._current_level < 0
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and not torch._C._are_functorch_transforms_active()
    )


def _normalised_after_pooling(norm: Any, pool: nn.Module, x: Tensor) -> Tensor:
    """`pool(norm(x))`. The statistics are those of all of x, and no gradient passes the pooling."""
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        if not norm.track_running_stats:
            mean = variance = None
        mean, variance = torch.batch_norm_update_stats(x, mean, variance, norm.momentum)
        norm.num_batches_tracked += norm.track_running_stats
    pooled = pool(x)
    if (falling := (norm.weight < 0).nonzero()[:, 0]).numel():  # There the least value wins.
        pooled[:, falling] = -pool(-x[:, falling])
    return nn.functional.batch_norm(pooled, mean, variance, norm.weight, norm.bias, eps=norm.eps)
