"""The Hebbian scan on a CPU. `hebb_scan` gives the equations.

Each neuron's row evolves alone, so one thread takes it through the whole sequence while it
is in cache. Resets cut that sequence into independent segments. Loads and stores bound the
speed, so each loop computes all that it can from what it has loaded. Each loop is also a
function of its own, because LLVM would not vectorise it otherwise.

`rule` holds a row's coefficients a to d with eta multiplied in, then e. Weights are stored before
normalisation, as `v`: w = scale * v, with scale = 1 / |v| in `trace`.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from zoo_builtin.kernels.hebb_reference import MIN_NORM
from zoo_builtin.kernels.numba_setup import inline, parallel, serial, use_torch_threads

Array = np.ndarray

MIN_CHUNKS = 8
"""Rows are divided into this many chunks, or one for each thread if there are more threads."""
PAD = 16
"""Widens scratch rows, so that they do not all fall on the same cache sets."""
BLOCK = 4
"""The coefficients' gradients are accumulated for this many steps in one loop."""
POST, SCALE, OUT, GRAD_POST = range(4)
"""The columns of `trace`, whose row t + 1 is step t's: the postsynaptic activity o, the scale of
the weights before the step, the output y, and the gradient of o."""


def forward(*tensors: Tensor) -> None:
    """Fill the last three tensors with the outputs, the weights and their momentum."""
    use_torch_threads()
    slots, *inputs, y, last_weight, last_delta = (tensor.numpy() for tensor in tensors)
    y_by_neuron = np.empty(y.shape[::-1], y.dtype)
    _forward((_by_neuron(slots), *inputs, y_by_neuron, last_weight, last_delta), _chunk_count())
    y[:] = y_by_neuron.T


def backward(*tensors: Tensor) -> Tensor:
    """Fill the last eight tensors with the matrices' gradients, and return that of x."""
    use_torch_threads()
    slots, fresh, x, *rest = (tensor.numpy() for tensor in tensors)
    matrices, (grad_y, *grads) = rest[:8], rest[8:]
    grad_x = tensors[2].new_zeros(_chunk_count(), len(x) + BLOCK, x.shape[1] + PAD)
    _backward((_by_neuron(slots), fresh, x, *matrices, _by_neuron(grad_y), *grads), grad_x.numpy())
    return grad_x[:, : len(x), : x.shape[1]].sum(0)


def _by_neuron(by_step: Array) -> Array:
    return np.ascontiguousarray(by_step.T)


def _chunk_count() -> int:
    return max(MIN_CHUNKS, torch.get_num_threads())


@inline
def _dot(u: Array, v: Array, n: int) -> float:
    total = u.dtype.type(0)
    for i in range(n):
        total += u[i] * v[i]
    return total


@inline
def _combine(to: Array, p: float, u: Array, q: float, v: Array, n: int) -> None:
    for i in range(n):
        to[i] = p * u[i] + q * v[i]


@inline
def _scale(to: Array, factor: float, u: Array, n: int) -> None:
    for i in range(n):
        to[i] = factor * u[i]


@inline
def _multiply(to: Array, u: Array, v: Array, n: int) -> None:
    for i in range(n):
        to[i] = u[i] * v[i]


@inline
def _step(
    rule: Array, x_now: Array, x_next: Array, old_v: Array, new_v: Array, delta: Array,
    o: float, scale: float,
) -> tuple[float, float, float]:  # fmt: skip
    """Update `delta` and the weights. Returns |v|^2, v . x[t] and v . x[t + 1] of the new v."""
    a, b, c, d, e = rule[0], rule[1], rule[2], rule[3], rule[4]
    squares = dot_now = dot_next = x_now.dtype.type(0)
    for i in range(len(x_now)):
        w = scale * old_v[i]
        change = (a[i] * o + b[i]) * x_now[i] + c[i] * o - d[i] * w + e[i] * delta[i]
        moved = w + change
        squares += moved * moved
        dot_now += moved * x_now[i]
        dot_next += moved * x_next[i]
        delta[i], new_v[i] = change, moved
    return squares, dot_now, dot_next


@inline
def _forward_segment(
    x: Array, rule: Array, weight: Array, delta: Array, v: Array, trace: Array, mask: int
) -> None:
    """Step t reads `v[(t + 1) & mask]`: a mask of 1 keeps two rows, and -1 the whole history."""
    real, (steps, n) = x.dtype.type, x.shape
    _combine(v[0], real(1), weight, real(-1), delta, n)  # As if an earlier step had made `delta`.
    _scale(v[1], real(1), weight, n)
    o, scale = _dot(weight, x[0], n), real(1)
    trace[0, SCALE] = 1
    for t in range(steps):
        trace[t + 1, POST], trace[t + 1, SCALE] = o, scale
        squares, dot_now, dot_next = _step(
            rule,
            x[t],
            x[min(t + 1, steps - 1)],
            v[(t + 1) & mask],
            v[(t + 2) & mask],
            delta,
            o,
            scale,
        )
        scale = real(1) / max(np.sqrt(squares), real(MIN_NORM))
        trace[t + 1, OUT], o = scale * dot_now, scale * dot_next
    trace[steps + 1, SCALE] = scale


@inline
def _step_back(
    rule: Array, x_now: Array, x_next: Array, old_v: Array, new_v: Array, grad_w: Array,
    later_change: Array, e: Array, grad_change: Array,
    scale: float, later_post: float, grad_y: float, radial: float,
) -> tuple[float, float]:  # fmt: skip
    a, c, d = rule[0], rule[2], rule[3]
    grad_post = along = x_now.dtype.type(0)
    for i in range(len(x_now)):
        grad_moved = scale * (
            grad_w[i] + later_post * x_next[i] + grad_y * x_now[i] - radial * new_v[i]
        )
        g = grad_moved + e[i] * later_change[i]
        kept = grad_moved - g * d[i]
        grad_post += g * (a[i] * x_now[i] + c[i])
        along += kept * old_v[i]
        grad_change[i], grad_w[i] = g, kept
    return grad_post, along


@inline
def _add_grad_rule(grad_rule: Array, g: Array, x: Array, v: Array, trace: Array) -> None:
    """For a block of steps. Momentum is not stored: it is the last change of the weights."""
    last = len(x) - 1
    x0, x1, x2, x3 = x[0], x[min(1, last)], x[min(2, last)], x[min(3, last)]
    g0, g1, g2, g3, v_, v0, v1, v2, v3 = g[0], g[1], g[2], g[3], v[0], v[1], v[2], v[3], v[4]
    o0, o1, o2, o3 = trace[1, POST], trace[2, POST], trace[3, POST], trace[4, POST]
    s_, s0, s1 = trace[0, SCALE], trace[1, SCALE], trace[2, SCALE]
    s2, s3 = trace[3, SCALE], trace[4, SCALE]
    a, b, c, d, e = grad_rule[0], grad_rule[1], grad_rule[2], grad_rule[3], grad_rule[4]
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


@inline
def _add_grad_x(grad_x: Array, rule: Array, g: Array, v: Array, trace: Array, n: int) -> None:
    """For a block of steps, whose OUT and GRAD_POST now weigh the new and the old weights."""
    a, b, f0, f1, f2, f3 = rule[0], rule[1], grad_x[0], grad_x[1], grad_x[2], grad_x[3]
    g0, g1, g2, g3, v0, v1, v2, v3, v4 = g[0], g[1], g[2], g[3], v[1], v[2], v[3], v[4], v[5]
    o0, o1, o2, o3 = trace[1, POST], trace[2, POST], trace[3, POST], trace[4, POST]
    p0, p1, p2, p3 = (
        trace[1, GRAD_POST],
        trace[2, GRAD_POST],
        trace[3, GRAD_POST],
        trace[4, GRAD_POST],
    )
    y0, y1, y2, y3 = trace[1, OUT], trace[2, OUT], trace[3, OUT], trace[4, OUT]
    for i in range(n):
        slope, base, u1, u2, u3 = a[i], b[i], v1[i], v2[i], v3[i]
        f0[i] += g0[i] * (slope * o0 + base) + p0 * v0[i] + y0 * u1
        f1[i] += g1[i] * (slope * o1 + base) + p1 * u1 + y1 * u2
        f2[i] += g2[i] * (slope * o2 + base) + p2 * u2 + y2 * u3
        f3[i] += g3[i] * (slope * o3 + base) + p3 * u3 + y3 * v4[i]


@inline
def _backward_segment(
    x: Array, rule: Array, v: Array, trace: Array, g: Array,
    grad_y: Array, grad_w: Array, grad_delta: Array, grad_rule: Array, grad_x: Array,
) -> None:  # fmt: skip
    """Backpropagate `grad_w` and `grad_delta` through a segment, and add to the other gradients.

    The gradient that reaches the weights through o is `grad_post * x`. As `grad_post` is known
    only after a step's loop, the next loop adds that term. Through normalisation,
    grad_v = scale * (grad_w - (grad_w . w) w); `along` is grad_w . w, also summed a loop ahead.
    """
    real, (steps, n) = x.dtype.type, x.shape
    scale = trace[steps + 1, SCALE]
    grad_post, along = real(0), scale * _dot(grad_w, v[steps + 1], n)
    trace[steps + 1 :], g[:] = 0, 0  # The last block's spare steps add nothing.
    later_change, carry = grad_delta, rule[5]
    for t in range(steps - 1, -1, -1):
        step, grad_change = trace[t + 1], g[t % BLOCK]
        grad_post, along = _step_back(
            rule, x[t], x[min(t + 1, steps - 1)], v[t + 1], v[t + 2], grad_w,
            later_change, carry, grad_change,
            scale, grad_post, grad_y[t], (along + grad_y[t] * step[OUT]) * scale,
        )  # fmt: skip
        step[OUT], step[GRAD_POST] = grad_y[t] * scale, grad_post * step[SCALE]
        scale, later_change, carry = step[SCALE], grad_change, rule[4]
        along = along * scale + grad_post * step[POST]
        if t % BLOCK == 0:
            _add_grad_rule(grad_rule, g, x[t:], v[t:], trace[t:])
            _add_grad_x(grad_x[t:], rule, g, v[t:], trace[t:], n)
    for i in range(n):
        grad_w[i] += grad_post * x[0, i]
    _multiply(grad_delta, g[0], rule[4], n)


@inline
def _load_rule(j: int, matrices: tuple[Array, ...], rule: Array) -> None:
    n = matrices[0].shape[1]
    for k in range(4):
        _multiply(rule[k], matrices[2][j], matrices[3 + k][j], n)
    _scale(rule[4], rule.dtype.type(1), matrices[7][j], n)


@serial
def _initial_state(
    j: int, slot: int, fresh: Array, matrices: tuple[Array, ...], delta: Array
) -> Array:
    """The weights that a segment begins with. Its momentum goes into `delta`."""
    if slot >= 0:
        delta[:] = 0
        return fresh[slot]
    _scale(delta, delta.dtype.type(1), matrices[1][j], fresh.shape[1])
    return matrices[0][j]


@inline
def _split_rule_grads(
    j: int, matrices: tuple[Array, ...], grad_rule: Array, grads: tuple[Array, ...]
) -> None:
    """From the gradients of eta * coefficient to those of eta and the coefficient."""
    eta, grad_eta = matrices[2][j], grads[2][j]
    grad_eta[:] = 0
    for k in range(4):
        coefficient, grad_product = matrices[3 + k][j], grad_rule[k]
        _multiply(grads[3 + k][j], eta, grad_product, len(eta))
        for i in range(len(eta)):
            grad_eta[i] += coefficient[i] * grad_product[i]
    _scale(grads[7][j], eta.dtype.type(1), grad_rule[4], len(eta))


@serial
def _forward_rows(first: int, last: int, arrays: tuple[Array, ...]) -> None:
    (slots, fresh, x), matrices = arrays[:3], arrays[3:11]
    y, last_weight, last_delta = arrays[11:]
    (steps, n), dtype = x.shape, x.dtype
    scratch, trace = np.empty((8, n + PAD), dtype), np.empty((steps + 2, 4), dtype)
    rule, delta, v = scratch[:5], scratch[5], scratch[6:]
    for j in range(first, last):
        _load_rule(j, matrices, rule)
        start = length = 0
        for stop in range(1, steps + 1):
            if stop == steps or slots[j, stop] >= 0:
                weight = _initial_state(j, slots[j, start], fresh, matrices, delta)
                _forward_segment(x[start:stop], rule, weight, delta, v, trace, 1)
                for t in range(start, stop):
                    y[j, t] = trace[t - start + 1, OUT]
                length, start = stop - start, stop
        _scale(last_weight[j], trace[length + 1, SCALE], v[(length + 1) & 1], n)
        _scale(last_delta[j], dtype.type(1), delta, n)


@serial
def _backward_rows(first: int, last: int, arrays: tuple[Array, ...], grad_x: Array) -> None:
    (slots, fresh, x), matrices = arrays[:3], arrays[3:11]
    (grad_y, grad_last_weight, grad_last_delta), grads = arrays[11:14], arrays[14:]
    (steps, n), dtype = x.shape, x.dtype
    scratch = np.ones((14 + BLOCK, n + PAD), dtype)  # The rule's sixth row stays at one.
    rule, grad_rule, g = scratch[:6], scratch[6:11], scratch[14:]
    delta, grad_w, grad_delta = scratch[11], scratch[12], scratch[13]
    v, trace = (
        np.zeros((steps + BLOCK + 1, n + PAD), dtype),
        np.zeros((steps + BLOCK + 1, 4), dtype),
    )
    for j in range(first, last):
        _load_rule(j, matrices, rule)
        _scale(grad_w, dtype.type(1), grad_last_weight[j], n)
        _scale(grad_delta, dtype.type(1), grad_last_delta[j], n)
        grad_rule[:], stop = 0, steps
        for start in range(steps - 1, -1, -1):
            if start == 0 or slots[j, start] >= 0:
                weight = _initial_state(j, slots[j, start], fresh, matrices, delta)
                _forward_segment(x[start:stop], rule, weight, delta, v, trace, -1)
                _backward_segment(
                    x[start:stop], rule, v, trace, g,
                    grad_y[j, start:stop], grad_w, grad_delta, grad_rule, grad_x[start:],
                )  # fmt: skip
                stop = start
                if slots[j, start] >= 0:
                    grad_w[:], grad_delta[:] = 0, 0
        _scale(grads[0][j], dtype.type(1), grad_w, n)
        _scale(grads[1][j], dtype.type(1), grad_delta, n)
        _split_rule_grads(j, matrices, grad_rule, grads)


@parallel
def _forward(arrays: tuple[Array, ...], chunks: int) -> None:
    rows = len(arrays[3])
    for chunk in prange(chunks):
        _forward_rows(rows * chunk // chunks, rows * (chunk + 1) // chunks, arrays)


@parallel
def _backward(arrays: tuple[Array, ...], grad_x: Array) -> None:
    rows, chunks = len(arrays[3]), len(grad_x)
    for chunk in prange(chunks):
        _backward_rows(rows * chunk // chunks, rows * (chunk + 1) // chunks, arrays, grad_x[chunk])
