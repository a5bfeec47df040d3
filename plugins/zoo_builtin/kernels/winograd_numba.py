"""The transforms into and out of Winograd's products, on (N, H, W, C) arrays."""

from typing import Any

import numpy as np
from numba import prange

from zoo_builtin.kernels.numba_setup import inner, parallel

Array = Any
A, B = np.float32(0.625), np.float32(1.5)
POINTS = (0, A, -A, B, -B)
"""Where the polynomials are evaluated, besides at infinity. These keep rounding errors small."""


@inner
def _six_to_six(
    d0: Array, d1: Array, d2: Array, d3: Array, d4: Array, d5: Array, out: Array
) -> None:
    for c in range(len(d0)):
        even_a, odd_a = d4[c] - B * B * d2[c], A * (d3[c] - B * B * d1[c])
        even_b, odd_b = d4[c] - A * A * d2[c], B * (d3[c] - A * A * d1[c])
        out[0, c] = A * A * B * B * d0[c] - (A * A + B * B) * d2[c] + d4[c]
        out[1, c], out[2, c] = even_a + odd_a, even_a - odd_a
        out[3, c], out[4, c] = even_b + odd_b, even_b - odd_b
        out[5, c] = A * A * B * B * d1[c] - (A * A + B * B) * d3[c] + d5[c]


@inner
def _six_to_four(
    m0: Array, m1: Array, m2: Array, m3: Array, m4: Array, m5: Array, out: Array
) -> None:
    for c in range(len(m0)):
        even_a, odd_a = m1[c] + m2[c], A * (m1[c] - m2[c])
        even_b, odd_b = m3[c] + m4[c], B * (m3[c] - m4[c])
        out[0, c] = m0[c] + even_a + even_b
        out[1, c] = odd_a + odd_b
        out[2, c] = A * A * even_a + B * B * even_b
        out[3, c] = A * A * odd_a + B * B * odd_b + m5[c]


@inner
def _spread_image(image: Array, tiles: Array, padded: Array, half: Array) -> None:
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            for c in range(image.shape[2]):
                padded[row + 1, column + 1, c] = image[row, column, c]
    for down in range(tiles.shape[0]):
        for across in range(tiles.shape[1]):
            for j in range(6):
                d, k = padded[4 * down :], 4 * across + j
                _six_to_six(d[0, k], d[1, k], d[2, k], d[3, k], d[4, k], d[5, k], half[j])
            for i in range(6):
                h, out = half, tiles[down, across, i]
                _six_to_six(h[0, i], h[1, i], h[2, i], h[3, i], h[4, i], h[5, i], out)


@inner
def _gather_image(m: Array, first: int, y: Array, half: Array) -> None:
    wide = y.shape[1] // 4
    for tile in range(y.shape[0] // 4 * wide):
        t, top, left = first + tile, tile // wide * 4, tile % wide * 4
        for j in range(6):
            _six_to_four(
                m[0, j, t], m[1, j, t], m[2, j, t], m[3, j, t], m[4, j, t], m[5, j, t], half[j]
            )
        for i in range(4):
            h, out = half, y[top + i, left : left + 4]
            _six_to_four(h[0, i], h[1, i], h[2, i], h[3, i], h[4, i], h[5, i], out)


@parallel
def spread(x: Array, tiles: Array) -> None:
    """Fill (N, tiles down, tiles across, 6, 6, C) from the images."""
    for n in prange(len(x)):
        padded = np.zeros((4 * tiles.shape[1] + 2, 4 * tiles.shape[2] + 2, x.shape[3]), x.dtype)
        _spread_image(x[n], tiles[n], padded, np.empty((6, 6, x.shape[3]), x.dtype))


@parallel
def gather(products: Array, y: Array) -> None:
    """Fill images whose sides are multiples of 4 from (6, 6, tiles, C) products."""
    for n in prange(len(y)):
        half = np.empty((6, 4, y.shape[3]), y.dtype)
        _gather_image(products, n * (products.shape[2] // len(y)), y[n], half)
