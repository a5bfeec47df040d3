"""Padded 3 x 3 convolutions with fewer multiplications (Lavin and Gray, 2016).

Along one axis, a tile of the output is y = A' ((G w) * (B x)). With the matrices on both axes, each
product becomes a matrix product over the channels; with them on one, a convolution along the other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, embedding_bag

LinearMap = Callable[[Tensor], Tensor]

MAX_VALUES = 2**20
"""A batch is convolved in chunks of at most this many input values, to bound memory."""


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
    on_both_axes: bool = True

    def along_axis(self, length: int, *, outputs: bool) -> np.ndarray:
        """A or B for each tile of an axis, as (tiles, products, length). Padding has no column."""
        matrix, pad, stride = (self.outputs, 0, 1) if outputs else (self.inputs, 1, self.stride)
        step = self.outputs.shape[1] * stride
        tiles = [np.pad(matrix, [(0, 0), (start, length)]) for start in range(0, length, step)]
        return np.array([columns[:, pad : pad + length] for columns in tiles], np.float32)


def _toom_cook(*points: float) -> Algorithm:
    """Evaluate the polynomials at these points and at infinity, multiply, and interpolate."""
    others = [np.delete(points, i) for i in range(len(points))]
    inputs = [*(np.r_[np.poly(roots)[::-1], 0] for roots in others), np.poly(points)[::-1]]
    divisors = (np.array(points)[:, None] - others).prod(1, keepdims=True)
    weights, outputs = (np.vander(points, n, increasing=True) for n in (3, len(points) - 1))
    # At infinity, a polynomial's value is its leading coefficient.
    weights, outputs = (np.r_[m, np.eye(m.shape[1])[-1:]] for m in (weights / divisors, outputs))
    return Algorithm(np.array(inputs), weights, outputs)


TILED = _toom_cook(0, 0.625, -0.625, 1.5, -1.5)
"""36 products for a 4 x 4 tile, in place of 144. These points keep rounding errors small."""
TILED_ON_ONE_AXIS = replace(TILED, on_both_axes=False)
"""72 in place of 144, with half the memory traffic, which bounds a layer of few channels."""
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
        """G w G' as (products, in, out), or on one axis G w as (products, taps, in, out)."""
        g, taps = self.algorithm.weights, self.weight.permute(2, 3, 1, 0).contiguous()
        if self.algorithm.on_both_axes:
            g, taps = np.kron(g, g), taps.flatten(0, 1)
        return torch.tensordot(taps.new_tensor(g), taps, 1)

    @cached_property
    def _product(self) -> LinearMap:
        return _product_map(self._transformed)

    @cached_property
    def _transposed_product(self) -> LinearMap:
        weights = self._transformed.mT
        return _product_map(weights if self.algorithm.on_both_axes else weights.flip(1))

    def __call__(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        chunk = max(MAX_VALUES // x[0].numel(), 1)
        if count > chunk:
            return torch.cat([self(part) for part in x.split(chunk)])
        output_shape = (count, height // self.algorithm.stride, width // self.algorithm.stride)
        b, b_transposed = _transform(self.algorithm, (count, height, width), outputs=False)
        a, a_transposed = _transform(self.algorithm, output_shape, outputs=True)
        pixels = _Linear.apply(
            x.permute(0, 2, 3, 1).flatten(0, 2),
            lambda rows: a_transposed(self._product(b(rows))),
            lambda rows: b_transposed(self._transposed_product(a(rows))),
        )
        return pixels.view(*output_shape, -1).permute(0, 3, 1, 2)


def _product_map(weights: Tensor) -> LinearMap:
    """What multiplies transformed maps by these transformed weights."""
    if weights.dim() == 3:
        return partial(torch.bmm, mat2=weights.contiguous())  # On a view it takes a quarter longer.
    kernel = weights.permute(0, 3, 2, 1).flatten(0, 1)[..., None]
    kernel = kernel.contiguous(memory_format=torch.channels_last)
    convolve = partial(conv2d, weight=kernel, padding=(1, 0), groups=len(weights))
    return lambda x: convolve(x.unflatten(0, (1, -1)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


@lru_cache(128)
def _transform(
    algorithm: Algorithm, shape: tuple[int, int, int], *, outputs: bool
) -> tuple[LinearMap, LinearMap]:
    """B or A for a batch of maps whose (N, H, W) pixels are rows, and its transpose.

    It gives (products, tiles, C); on one axis, (W, tiles, products * C).
    """
    from scipy import sparse

    count, *sides = shape
    down, across = (algorithm.along_axis(side, outputs=outputs) for side in sides)
    if not algorithm.on_both_axes:
        across = np.eye(sides[1], dtype=np.float32)[:, None]
    rows_down = sparse.csr_array(down.reshape(-1, sides[0]))
    image = sparse.kron(rows_down, across.reshape(-1, sides[1]), "csr")
    batch = sparse.kron(sparse.eye_array(count, dtype=np.float32), image, "csr")
    rows = np.arange(batch.shape[0]).reshape(-1, down.shape[1], *across.shape[:2])
    if algorithm.on_both_axes:
        rows = rows.transpose(1, 3, 0, 2).reshape(len(algorithm.inputs) ** 2, -1)
    else:
        rows = rows.transpose(2, 0, 1, 3)
    matrix, leading = batch[rows.ravel()], rows.shape[:2]
    transposed, size = matrix.T.tocsr(), rows.size
    return (
        lambda x: _sparse_product(matrix, x).view(*leading, -1),
        lambda x: _sparse_product(transposed, x.reshape(size, -1)),
    )


def _sparse_product(matrix: Any, x: Tensor) -> Tensor:
    """`matrix @ x` for a SciPy CSR matrix. `torch.sparse.mm` takes half as long again."""
    columns, starts, values = map(torch.from_numpy, (matrix.indices, matrix.indptr, matrix.data))
    return embedding_bag(columns, x, starts[:-1], mode="sum", per_sample_weights=values)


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
