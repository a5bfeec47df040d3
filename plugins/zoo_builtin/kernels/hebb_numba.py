"""The Hebbian scan on a CPU.

Each neuron's row evolves alone, so one thread takes it through the whole sequence while it
is in cache. Resets cut that sequence into independent stretches. Loads and stores bound the
speed, so the loops share them, and each loop is a function, or LLVM would not vectorise it.

`rule` holds a row's coefficients a to d with eta multiplied in, then e. Weights stay
unscaled, as `v`; `trace` has their scale. `for_z` is the gradient with respect to z.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from zoo_builtin.kernels.hebb_reference import TINY
from zoo_builtin.kernels.numba_setup import inner, parallel, serial, use_torch_threads

Array = np.ndarray

SHARES = 8
"""Rows are divided into at least this many shares, or one for each thread."""
PAD = 16
"""Widens scratch rows, so that they do not all fall on the same cache sets."""
BLOCK = 4
"""Steps whose gradients are added up in one pass."""
POST, SCALE, OUT, FOR_POST = range(4)
"""The columns of `trace`. Row t + 1 has step t's o, the scale of its input weights, and y."""


def forward(*tensors: Tensor) -> None:
    """Fill the last three tensors with the outputs, the weights and their momentum."""
    use_torch_threads()
    arrays = [tensor.numpy() for tensor in tensors]
    arrays[0], arrays[11] = _by_neuron(arrays[0]), np.empty(arrays[11].shape[::-1], arrays[2].dtype)
    _forward(tuple(arrays), _shares())
    tensors[11].numpy()[:] = arrays[11].T


def backward(*tensors: Tensor) -> Tensor:
    """Fill the last eight tensors with the matrices' gradients, and return that of x."""
    use_torch_threads()
    arrays = [tensor.numpy() for tensor in tensors]
    arrays[0], arrays[11], x = _by_neuron(arrays[0]), _by_neuron(arrays[11]), arrays[2]
    for_x = tensors[2].new_zeros(_shares(), len(x) + BLOCK, x.shape[1] + PAD)
    _backward(tuple(arrays), for_x.numpy())
    return for_x[:, : len(x), : x.shape[1]].sum(0)


def _by_neuron(by_step: Array) -> Array:
    return np.ascontiguousarray(by_step.T)


def _shares() -> int:
    return max(SHARES, torch.get_num_threads())


@inner
def _dot(u: Array, v: Array, n: int) -> float:
    total = u.dtype.type(0)
    for i in range(n):
        total += u[i] * v[i]
    return total


@inner
def _mix(to: Array, p: float, u: Array, q: float, v: Array, n: int) -> None:
    for i in range(n):
        to[i] = p * u[i] + q * v[i]


@inner
def _scaled(to: Array, factor: float, u: Array, n: int) -> None:
    for i in range(n):
        to[i] = factor * u[i]


@inner
def _times(to: Array, u: Array, v: Array, n: int) -> None:
    for i in range(n):
        to[i] = u[i] * v[i]


@inner
def _step(
    rule: Array, now: Array, then: Array, old_v: Array, new_v: Array, delta: Array,
    o: float, scale: float,
) -> tuple[float, float, float]:  # fmt: skip
    """Equation 4. Sums the new weights' norm and their products with this input and the next."""
    a, b, c, d, e = rule[0], rule[1], rule[2], rule[3], rule[4]
    squares = with_now = with_then = now.dtype.type(0)
    for i in range(len(now)):
        w = scale * old_v[i]
        change = (a[i] * o + b[i]) * now[i] + c[i] * o - d[i] * w + e[i] * delta[i]
        moved = w + change
        squares += moved * moved
        with_now += moved * now[i]
        with_then += moved * then[i]
        delta[i], new_v[i] = change, moved
    return squares, with_now, with_then


@inner
def _play(
    x: Array, rule: Array, weight: Array, delta: Array, v: Array, trace: Array, mask: int
) -> None:
    """One stretch. Step t reads `v[(t + 1) & mask]`: a mask of 1 keeps no history, -1 all of it."""
    real, (steps, n) = x.dtype.type, x.shape
    _mix(v[0], real(1), weight, real(-1), delta, n)  # As if an earlier step had made `delta`.
    _scaled(v[1], real(1), weight, n)
    o, scale = _dot(weight, x[0], n), real(1)
    trace[0, SCALE] = 1
    for t in range(steps):
        trace[t + 1, POST], trace[t + 1, SCALE] = o, scale
        squares, with_now, with_then = _step(
            rule,
            x[t],
            x[min(t + 1, steps - 1)],
            v[(t + 1) & mask],
            v[(t + 2) & mask],
            delta,
            o,
            scale,
        )
        scale = real(1) / max(np.sqrt(squares), real(TINY))
        trace[t + 1, OUT], o = scale * with_now, scale * with_then
    trace[steps + 1, SCALE] = scale


@inner
def _step_back(
    rule: Array, now: Array, then: Array, old_v: Array, new_v: Array, for_w: Array,
    later_change: Array, e: Array, for_change: Array,
    scale: float, later_post: float, for_y: float, radial: float,
) -> tuple[float, float]:  # fmt: skip
    a, c, d = rule[0], rule[2], rule[3]
    for_post = along = now.dtype.type(0)
    for i in range(len(now)):
        for_moved = scale * (for_w[i] + later_post * then[i] + for_y * now[i] - radial * new_v[i])
        g = for_moved + e[i] * later_change[i]
        kept = for_moved - g * d[i]
        for_post += g * (a[i] * now[i] + c[i])
        along += kept * old_v[i]
        for_change[i], for_w[i] = g, kept
    return for_post, along


@inner
def _add_for_rule(for_rule: Array, g: Array, x: Array, v: Array, trace: Array) -> None:
    """For a block of steps. Momentum is not stored: it is the last change of the weights."""
    last = len(x) - 1
    x0, x1, x2, x3 = x[0], x[min(1, last)], x[min(2, last)], x[min(3, last)]
    g0, g1, g2, g3, v_, v0, v1, v2, v3 = g[0], g[1], g[2], g[3], v[0], v[1], v[2], v[3], v[4]
    o0, o1, o2, o3 = trace[1, POST], trace[2, POST], trace[3, POST], trace[4, POST]
    s_, s0, s1 = trace[0, SCALE], trace[1, SCALE], trace[2, SCALE]
    s2, s3 = trace[3, SCALE], trace[4, SCALE]
    a, b, c, d, e = for_rule[0], for_rule[1], for_rule[2], for_rule[3], for_rule[4]
    for i in range(len(x0)):
        h0, h1, h2, h3 = g0[i], g1[i], g2[i], g3[i]
        p0, p1, p2, p3 = h0 * x0[i], h1 * x1[i], h2 * x2[i], h3 * x3[i]
        w0, w1, w2, w3 = s0 * v0[i], s1 * v1[i], s2 * v2[i], s3 * v3[i]
        e[i] += (
            h0 * (v0[i] - s_ * v_[i]) + h1 * (v1[i] - w0) + h2 * (v2[i] - w1) + h3 * (v3[i] - w2)
        )
        a[i] += p0 * o0 + p1 * o1 + p2 * o2 + p3 * o3
        b[i] += p0 + p1 + p2 + p3
        c[i] += h0 * o0 + h1 * o1 + h2 * o2 + h3 * o3
        d[i] -= h0 * w0 + h1 * w1 + h2 * w2 + h3 * w3


@inner
def _add_for_x(for_x: Array, rule: Array, g: Array, v: Array, trace: Array, n: int) -> None:
    """For a block of steps, whose OUT and FOR_POST now weigh the new and the old weights."""
    a, b, f0, f1, f2, f3 = rule[0], rule[1], for_x[0], for_x[1], for_x[2], for_x[3]
    g0, g1, g2, g3, v0, v1, v2, v3, v4 = g[0], g[1], g[2], g[3], v[1], v[2], v[3], v[4], v[5]
    o0, o1, o2, o3 = trace[1, POST], trace[2, POST], trace[3, POST], trace[4, POST]
    p0, p1, p2, p3 = trace[1, FOR_POST], trace[2, FOR_POST], trace[3, FOR_POST], trace[4, FOR_POST]
    y0, y1, y2, y3 = trace[1, OUT], trace[2, OUT], trace[3, OUT], trace[4, OUT]
    for i in range(n):
        slope, base, u1, u2, u3 = a[i], b[i], v1[i], v2[i], v3[i]
        f0[i] += g0[i] * (slope * o0 + base) + p0 * v0[i] + y0 * u1
        f1[i] += g1[i] * (slope * o1 + base) + p1 * u1 + y1 * u2
        f2[i] += g2[i] * (slope * o2 + base) + p2 * u2 + y2 * u3
        f3[i] += g3[i] * (slope * o3 + base) + p3 * u3 + y3 * v4[i]


@inner
def _rewind(
    x: Array, rule: Array, v: Array, trace: Array, g: Array,
    for_y: Array, for_w: Array, for_delta: Array, for_rule: Array, for_x: Array,
) -> None:  # fmt: skip
    """Carry `for_w` and `for_delta` back through a played stretch; add to the other gradients.

    The gradient that reaches the weights through o is `for_post * x`. As `for_post` is
    known only after a pass, the next pass adds that term. `along`, the part of the gradient
    that normalising removes, is likewise summed a pass ahead.
    """
    real, (steps, n) = x.dtype.type, x.shape
    scale = trace[steps + 1, SCALE]
    for_post, along = real(0), scale * _dot(for_w, v[steps + 1], n)
    trace[steps + 1 :], g[:] = 0, 0  # The last block's spare steps add nothing.
    later_change, carry = for_delta, rule[5]
    for t in range(steps - 1, -1, -1):
        step, for_change = trace[t + 1], g[t % BLOCK]
        for_post, along = _step_back(
            rule, x[t], x[min(t + 1, steps - 1)], v[t + 1], v[t + 2], for_w,
            later_change, carry, for_change,
            scale, for_post, for_y[t], (along + for_y[t] * step[OUT]) * scale,
        )  # fmt: skip
        step[OUT], step[FOR_POST] = for_y[t] * scale, for_post * step[SCALE]
        scale, later_change, carry = step[SCALE], for_change, rule[4]
        along = along * scale + for_post * step[POST]
        if t % BLOCK == 0:
            _add_for_rule(for_rule, g, x[t:], v[t:], trace[t:])
            _add_for_x(for_x[t:], rule, g, v[t:], trace[t:], n)
    for i in range(n):
        for_w[i] += for_post * x[0, i]
    _times(for_delta, g[0], rule[4], n)


@inner
def _load_rule(j: int, matrices: tuple[Array, ...], rule: Array) -> None:
    n = matrices[0].shape[1]
    for k in range(4):
        _times(rule[k], matrices[2][j], matrices[3 + k][j], n)
    _scaled(rule[4], rule.dtype.type(1), matrices[7][j], n)


@serial
def _begin(j: int, slot: int, fresh: Array, matrices: tuple[Array, ...], delta: Array) -> Array:
    """The weights that a stretch begins with. Its momentum goes into `delta`."""
    if slot >= 0:
        delta[:] = 0
        return fresh[slot]
    _scaled(delta, delta.dtype.type(1), matrices[1][j], fresh.shape[1])
    return matrices[0][j]


@inner
def _unfold(j: int, matrices: tuple[Array, ...], for_rule: Array, grads: tuple[Array, ...]) -> None:
    """From the gradients of eta * coefficient to those of the factors."""
    eta, for_eta = matrices[2][j], grads[2][j]
    for_eta[:] = 0
    for k in range(4):
        coefficient, for_product = matrices[3 + k][j], for_rule[k]
        _times(grads[3 + k][j], eta, for_product, len(eta))
        for i in range(len(eta)):
            for_eta[i] += coefficient[i] * for_product[i]
    _scaled(grads[7][j], eta.dtype.type(1), for_rule[4], len(eta))


@serial
def _forward_rows(first: int, last: int, arrays: tuple[Array, ...]) -> None:
    (slots, fresh, x), matrices, (y, last_weight, last_delta) = (
        arrays[:3],
        arrays[3:11],
        arrays[11:],
    )
    (steps, n), kind = x.shape, x.dtype
    scratch, trace = np.empty((8, n + PAD), kind), np.empty((steps + 2, 4), kind)
    rule, delta, v = scratch[:5], scratch[5], scratch[6:]
    for j in range(first, last):
        _load_rule(j, matrices, rule)
        start = length = 0
        for stop in range(1, steps + 1):
            if stop == steps or slots[j, stop] >= 0:
                weight = _begin(j, slots[j, start], fresh, matrices, delta)
                _play(x[start:stop], rule, weight, delta, v, trace, 1)
                for t in range(start, stop):
                    y[j, t] = trace[t - start + 1, OUT]
                length, start = stop - start, stop
        _scaled(last_weight[j], trace[length + 1, SCALE], v[(length + 1) & 1], n)
        _scaled(last_delta[j], kind.type(1), delta, n)


@serial
def _backward_rows(first: int, last: int, arrays: tuple[Array, ...], for_x: Array) -> None:
    (slots, fresh, x), matrices = arrays[:3], arrays[3:11]
    (for_y, for_last_weight, for_last_delta), grads = arrays[11:14], arrays[14:]
    (steps, n), kind = x.shape, x.dtype
    scratch = np.ones((14 + BLOCK, n + PAD), kind)  # The rule's sixth row stays at one.
    rule, for_rule, g = scratch[:6], scratch[6:11], scratch[14:]
    delta, for_w, for_delta = scratch[11], scratch[12], scratch[13]
    v, trace = np.zeros((steps + BLOCK + 1, n + PAD), kind), np.zeros((steps + BLOCK + 1, 4), kind)
    for j in range(first, last):
        _load_rule(j, matrices, rule)
        _scaled(for_w, kind.type(1), for_last_weight[j], n)
        _scaled(for_delta, kind.type(1), for_last_delta[j], n)
        for_rule[:], stop = 0, steps
        for start in range(steps - 1, -1, -1):
            if start == 0 or slots[j, start] >= 0:
                weight = _begin(j, slots[j, start], fresh, matrices, delta)
                _play(x[start:stop], rule, weight, delta, v, trace, -1)
                _rewind(
                    x[start:stop], rule, v, trace, g,
                    for_y[j, start:stop], for_w, for_delta, for_rule, for_x[start:],
                )  # fmt: skip
                stop = start
                if slots[j, start] >= 0:
                    for_w[:], for_delta[:] = 0, 0
        _scaled(grads[0][j], kind.type(1), for_w, n)
        _scaled(grads[1][j], kind.type(1), for_delta, n)
        _unfold(j, matrices, for_rule, grads)


@parallel
def _forward(arrays: tuple[Array, ...], shares: int) -> None:
    rows = len(arrays[3])
    for share in prange(shares):
        _forward_rows(rows * share // shares, rows * (share + 1) // shares, arrays)


@parallel
def _backward(arrays: tuple[Array, ...], for_x: Array) -> None:
    rows, shares = len(arrays[3]), len(for_x)
    for share in prange(shares):
        _backward_rows(rows * share // shares, rows * (share + 1) // shares, arrays, for_x[share])
