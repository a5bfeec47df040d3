"""A padded 3 x 3 convolution with a quarter of the multiplications (Lavin and Gray, 2016).

Each 4 x 4 tile of the output takes 36 products in place of 144, and a 2 x 2 map takes 9 in place
of 36. Transforming the weights is dear, so this is for frozen ones, in float32 on a CPU.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

CHUNK = 2**22
"""The most transformed values held at once, so that they stay in the cache."""

# Along one axis of two pixels: y0 = w1 (x0 + x1) + (w2 - w1) x1, and y1 likewise.
_SMALL_INPUT = torch.tensor([[1.0, 1], [0, 1], [1, 0]])
_SMALL_WEIGHTS = torch.tensor([[0.0, 1, 0], [0, -1, 1], [1, -1, 0]])
_SMALL_OUTPUT = torch.tensor([[1.0, 1, 0], [1, 0, 1]])


class Winograd:
    """Convolves (N, C, H, W) maps with (out, in, 3, 3) weights. Differentiable in the maps."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[2:] != (2, 2):
            return _Tiled.apply(x, self)
        into, out = (torch.kron(m, m).expand(len(x), -1, -1) for m in (_SMALL_INPUT, _SMALL_OUTPUT))
        products = into.bmm(x.flatten(2).mT).transpose(0, 1).bmm(self._small)
        return out.bmm(products.transpose(0, 1)).unflatten(1, (2, 2)).permute(0, 3, 1, 2)

    @cached_property
    def _small(self) -> Tensor:
        return _transformed(self.weight, _SMALL_WEIGHTS)

    @cached_property
    def forward(self) -> Tensor:
        """The weights of the tiles' products."""
        return _transformed(self.weight, _evaluation())

    @cached_property
    def backward(self) -> Tensor:
        """Those of the convolution that takes the output's gradient to the input's."""
        return _transformed(self.weight.flip(2, 3).transpose(0, 1), _evaluation())


def _evaluation() -> Tensor:
    from zoo_builtin.kernels.winograd_numba import POINTS

    points = torch.tensor(POINTS, dtype=torch.float64)
    divisors = (points[:, None] - points + torch.eye(len(points))).prod(1, keepdim=True)
    return torch.cat([torch.linalg.vander(points, N=3) / divisors, torch.eye(3)[-1:]])


@torch.inference_mode(False)  # They outlast the call, and may then serve a backward pass.
def _transformed(weight: Tensor, along: Tensor) -> Tensor:
    """(out, in, 3, 3) weights as (products, in, out)."""
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return (torch.kron(along, along).float() @ taps).unflatten(1, weight.shape[:2]).mT


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Winograd) -> Tensor:
        ctx.weights = weights
        return _convolve(x, weights.forward)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _convolve(gradient, ctx.weights.backward), None


def _convolve(x: Tensor, weights: Tensor) -> Tensor:
    from zoo_builtin.kernels.numba_setup import use_torch_threads
    from zoo_builtin.kernels.winograd_numba import gather, spread

    use_torch_threads()
    count, channels, height, width = x.shape
    down, across, outputs = -(-height // 4), -(-width // 4), weights.shape[2]
    shape = (count, outputs, 4 * down, 4 * across)
    y = torch.empty(shape, memory_format=torch.channels_last)
    step = max(CHUNK // (down * across * 36 * channels), 1)
    sources, targets = (maps.permute(0, 2, 3, 1).split(step) for maps in (x.detach(), y))
    for source, target in zip(sources, targets, strict=True):
        tiles = x.new_empty(len(source), down, across, 6, 6, channels)
        spread(source.contiguous().numpy(), tiles.numpy())
        products = tiles.view(-1, 36, channels).transpose(0, 1).bmm(weights)
        gather(products.view(6, 6, -1, outputs).numpy(), target.numpy())
    if shape[2:] == (height, width):
        return y
    return y[..., :height, :width].contiguous(memory_format=torch.channels_last)
