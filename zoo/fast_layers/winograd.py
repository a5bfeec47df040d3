"""Padded 3 x 3 convolutions with fewer multiplications (Lavin and Gray, 2016).

Along one axis, a tile of the output is y = A' ((G w) * (B x)). In two dimensions the matrices act
on both axes, and each elementwise product becomes a matrix product over the channels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

LinearMap = Callable[[Tensor], Tensor]

MAX_TRANSFORMED_VALUES = 2**22
"""A batch is convolved in chunks of about this size, to bound memory."""


@dataclass(frozen=True, eq=False)
class Algorithm:
    """The matrices for one axis, with a row for each product."""

    inputs: np.ndarray
    """B. Its first column is the pixel before the tile, which for the first tile is padding."""
    weights: np.ndarray
    """G."""
    outputs: np.ndarray
    """A."""
    stride: int = 1


def _toom_cook(*points: float) -> Algorithm:
    """Evaluate the polynomials at these points and at infinity, multiply, and interpolate."""
    others = [np.delete(points, i) for i in range(len(points))]
    inputs = [*(np.r_[np.poly(roots)[::-1], 0] for roots in others), np.poly(points)[::-1]]
    divisors = (np.array(points)[:, None] - others).prod(1, keepdims=True)
    weights, outputs = (np.vander(points, n, increasing=True) for n in (3, len(points) - 1))
    at_infinity = np.eye(3)[-1:], np.eye(len(points) - 1)[-1:]
    return Algorithm(
        np.array(inputs), np.r_[weights / divisors, at_infinity[0]], np.r_[outputs, at_infinity[1]]
    )


TILED = _toom_cook(0, 0.625, -0.625, 1.5, -1.5)
"""36 products for a 4 x 4 tile, in place of 144. These points keep rounding errors small."""
TWO_PIXELS = Algorithm(
    inputs=np.array([[0, 1, 1], [0, 0, 1], [0, 1, 0]]),
    weights=np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]]),
    outputs=np.array([[1, 1], [1, 0], [0, 1]]),
)
"""9 for a 2 x 2 map, in place of 36: y0 = w1 (x0 + x1) + (w2 - w1) x1, and y1 likewise."""
FOUR_PIXELS_STRIDED = Algorithm(
    inputs=np.eye(5)[[1, 2, 2, 3, 4]],
    weights=np.eye(3)[[1, 2, 0, 1, 2]],
    outputs=np.eye(2)[[0, 0, 1, 1, 1]],
    stride=2,
)
"""25 for a 4 x 4 map at stride 2, in place of 36: the plain sum without its taps on the padding."""


class Winograd:
    """Convolves float32 (N, C, H, W) maps with fixed weights. Differentiable in the maps."""

    def __init__(self, weight: Tensor, algorithm: Algorithm) -> None:
        self.weight, self.algorithm = weight, algorithm

    @cached_property
    def _transformed(self) -> Tensor:
        """G w G', as (products, in, out)."""
        along = self.algorithm.weights
        taps = self.weight.permute(3, 2, 1, 0).reshape(9, -1)
        transformed = taps.new_tensor(np.kron(along, along)) @ taps
        return transformed.unflatten(1, (self.weight.shape[1], -1))

    @cached_property
    def _transposed(self) -> Tensor:
        return self._transformed.mT.contiguous()  # `bmm` takes a quarter longer on a view.

    def __call__(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        tiles = ceil(height / 4) * ceil(width / 4)
        step = max(MAX_TRANSFORMED_VALUES // (tiles * len(self._transformed) * channels), 1)
        if count > step:
            return torch.cat([self(chunk) for chunk in x.split(step)])
        maps = (partial(self._convolve, (count, height, width), t) for t in (False, True))
        rows = _Linear.apply(x.permute(0, 2, 3, 1).reshape(count * height, -1), *maps)
        stride = self.algorithm.stride
        return rows.view(count, height // stride, width // stride, -1).permute(0, 3, 1, 2)

    def _convolve(self, shape: tuple[int, int, int], transposed: bool, x: Tensor) -> Tensor:
        """The convolution of (N * H, W * C) rows, or its transpose, in which A and B swap."""
        first, last = _transforms(self.algorithm, *shape)[:: -1 if transposed else 1]
        weights = self._transposed if transposed else self._transformed
        x = first.columns(first.rows(x).view(-1, weights.shape[1]))
        x = x.view(len(weights), -1, weights.shape[1]).bmm(weights).flatten(0, 1)
        return last.rows_back(last.columns_back(x).view(-1, last.width * weights.shape[2]))


class _Transform:
    """B or A on every tile of (N, H, W) maps, along one axis at a time, and its transpose."""

    def __init__(self, matrix: np.ndarray, pad: int, step: int, shape: tuple[int, ...]) -> None:
        count, height, self.width = shape
        self.rows, self.rows_back = _tile_maps(matrix, pad, step, count, height)
        lines = len(matrix) * count * ceil(height / step)
        self.columns, self.columns_back = _tile_maps(matrix, pad, step, lines, self.width)


@lru_cache(32)
def _transforms(algorithm: Algorithm, count: int, height: int, width: int) -> list[_Transform]:
    stride, tile = algorithm.stride, algorithm.outputs.shape[1]
    return [
        _Transform(algorithm.inputs, 1, tile * stride, (count, height, width)),
        _Transform(algorithm.outputs, 0, tile, (count, height // stride, width // stride)),
    ]


def _tile_maps(matrix: np.ndarray, pad: int, step: int, lines: int, length: int) -> list[LinearMap]:
    """The sparse map from (lines, length) vectors to (products, lines, tiles), and its transpose.

    `embedding_bag` is a sparse matrix product, and a third faster than `torch.sparse.mm`.
    """
    from scipy.sparse import csr_array

    tiles = ceil(length / step)
    product, tile, offset = np.nonzero(matrix[:, None].repeat(tiles, 1))
    pixel = tile * step + offset - pad
    line, inside = np.arange(lines)[:, None], (pixel >= 0) & (pixel < length)
    rows = (product[inside] * lines + line) * tiles + tile[inside]
    columns = line * length + pixel[inside]
    values = np.tile(matrix[product, offset][inside].astype(np.float32), lines)
    shape = (len(matrix) * lines * tiles, lines * length)
    sparse = csr_array((values, np.array([rows.ravel(), columns.ravel()], np.int32)), shape)
    return [
        partial(
            torch.nn.functional.embedding_bag,
            torch.from_numpy(m.indices),
            offsets=torch.from_numpy(m.indptr),
            per_sample_weights=torch.from_numpy(m.data),
            mode="sum",
            include_last_offset=True,
        )
        for m in (sparse, sparse.T.tocsr())
    ]


class _Linear(torch.autograd.Function):
    """A linear map, whose gradient is its transpose. It stores no activations."""

    @staticmethod
    def forward(context: Any, x: Tensor, function: LinearMap, transpose: LinearMap) -> Tensor:
        context.function, context.transpose = function, transpose
        with torch.autocast("cpu", enabled=False):  # A backward pass may be called under it.
            return function(x.detach().contiguous())

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(grad, context.transpose, context.function), None, None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, *_: None) -> Tensor:
        return _Linear.apply(tangent, context.function, context.transpose)
