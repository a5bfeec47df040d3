"""The Hebbian scan on a CPU.

Each neuron's row evolves alone, so one thread takes it through the whole sequence while
it is in cache. `rule` holds the row's coefficients a to d with eta multiplied in, then e,
then zeros. `for_z` is the gradient with respect to z.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from zoo_builtin.kernels.hebb_reference import TINY
from zoo_builtin.kernels.numba_setup import parallel, serial, use_torch_threads

Array = np.ndarray

SHARES = 32
"""Rows are divided the same way for any number of threads, so the sums are the same too."""


def forward(*tensors: Tensor) -> None:
    """Fill the last three tensors with the outputs, the weights and their momentum."""
    use_torch_threads()
    _forward(tuple(tensor.numpy() for tensor in tensors))


def backward(*tensors: Tensor) -> Tensor:
    """Fill the last eight tensors with the matrices' gradients, and return that of x."""
    use_torch_threads()
    x = tensors[2]
    for_x = torch.zeros(SHARES, *x.shape, dtype=x.dtype)
    _backward(tuple(tensor.numpy() for tensor in tensors), for_x.numpy())
    return for_x.sum(0)


@serial
def _dot(u: Array, v: Array) -> float:
    total = u.dtype.type(0)
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


@serial
def _scaled(to: Array, source: Array, factor: float) -> None:
    for i in range(len(to)):
        to[i] = factor * source[i]


@serial
def _times(to: Array, u: Array, v: Array) -> None:
    for i in range(len(to)):
        to[i] = u[i] * v[i]


@serial
def _load_row(j: int, matrices: tuple[Array, ...], rule: Array, v: Array, momentum: Array) -> None:
    weight, delta, eta, a, b, c, d, e = matrices
    one = v.dtype.type(1)
    for k, coefficient in enumerate((a, b, c, d)):
        _times(rule[k], eta[j], coefficient[j])
    _scaled(rule[4], e[j], one)
    _scaled(v[0], weight[j], one)
    _scaled(momentum[0], delta[j], one)


@serial
def _replay(
    slots: Array, fresh: Array, x: Array, rule: Array, v: Array, momentum: Array, trace: Array
) -> None:
    """Take one row through all steps, with a single pass over it for each.

    A pass leaves the new weights `v` unscaled, and sums their norm and their products
    with this input and the next. `v` and `momentum` are rings: two rows keep only the
    present, and steps + 1 keep the history. `trace` gets each step's o, 1 / norm and y.
    """
    real, steps, ring = x.dtype.type, len(x), len(v)
    a, b, c, d, e, zeros = rule[0], rule[1], rule[2], rule[3], rule[4], rule[5]
    o, scale = _dot(v[0], x[0]), real(1)
    for t in range(steps):
        old_v, old_delta = v[t % ring], momentum[t % ring]
        new_v, new_delta = v[(t + 1) % ring], momentum[(t + 1) % ring]
        now, then = x[t], x[min(t + 1, steps - 1)]
        if slots[t] >= 0:
            old_v, old_delta = fresh[slots[t]], zeros
            o, scale = _dot(old_v, now), real(1)
        squares = with_now = with_then = real(0)
        for i in range(len(now)):
            w = scale * old_v[i]
            change = (a[i] * o + b[i]) * now[i] + c[i] * o - d[i] * w + e[i] * old_delta[i]
            moved = w + change
            squares += moved * moved
            with_now += moved * now[i]
            with_then += moved * then[i]
            new_delta[i], new_v[i] = change, moved
        scale = real(1) / max(np.sqrt(squares), real(TINY))
        trace[t, 0], trace[t, 1], trace[t, 2] = o, scale, scale * with_now
        o = scale * with_then


@serial
def _step_back(
    rule: Array, now: Array, then: Array, old_v: Array, new_v: Array, for_w: Array,
    for_delta: Array, for_change: Array, scale: float, later: float, for_y: float, radial: float,
) -> tuple[float, float]:  # fmt: skip
    a, c, d, e = rule[0], rule[2], rule[3], rule[4]
    for_o = along = now.dtype.type(0)
    for i in range(len(now)):
        for_moved = scale * (for_w[i] + later * then[i] + for_y * now[i] - radial * new_v[i])
        g = for_moved + for_delta[i]
        kept = for_moved - g * d[i]
        for_o += g * (a[i] * now[i] + c[i])
        along += kept * old_v[i]
        for_change[i], for_w[i], for_delta[i] = g, kept, g * e[i]
    return for_o, along


@serial
def _add_for_rule(
    for_rule: Array, now: Array, old_v: Array, old_delta: Array, o: float, old_scale: float
) -> None:
    for_a, for_b, for_c = for_rule[0], for_rule[1], for_rule[2]
    for_d, for_e, for_change = for_rule[3], for_rule[4], for_rule[5]
    for i in range(len(now)):
        g, with_x = for_change[i], for_change[i] * now[i]
        weight, before = old_scale * old_v[i], old_delta[i]
        for_a[i] += with_x * o
        for_b[i] += with_x
        for_c[i] += g * o
        for_d[i] -= g * weight
        for_e[i] += g * before


@serial
def _add_for_x(
    for_now: Array, rule: Array, for_change: Array, o: float,
    new_v: Array, by_new: float, old_v: Array, by_old: float,
) -> None:  # fmt: skip
    a, b = rule[0], rule[1]
    for i in range(len(for_now)):
        for_now[i] += for_change[i] * (a[i] * o + b[i]) + by_new * new_v[i] + by_old * old_v[i]


@serial
def _rewind(
    slots: Array, fresh: Array, x: Array, rule: Array, v: Array, momentum: Array, trace: Array,
    for_y: Array, for_w: Array, for_delta: Array, for_rule: Array, for_x: Array,
) -> None:  # fmt: skip
    """Carry `for_w` and `for_delta` back through a replayed row; add to the other gradients.

    The gradient that reaches the weights through o is `for_o * x`. As `for_o` is known
    only after a pass, the next pass adds that term, and `along`, the gradient's part
    along the weights, which normalising removes, is likewise summed a pass ahead.
    The heavy loops are functions because LLVM does not vectorise them in place.
    """
    real, steps = x.dtype.type, len(x)
    zeros, for_change = rule[5], for_rule[5]
    for_o, along = real(0), trace[-1, 1] * _dot(for_w, v[steps])
    for t in range(steps - 1, -1, -1):
        now, then, new_v = x[t], x[min(t + 1, steps - 1)], v[t + 1]
        o, scale, y = trace[t, 0], trace[t, 1], trace[t, 2]
        old_v, old_delta, old_scale = v[t], momentum[t], trace[t - 1, 1] if t else real(1)
        if slots[t] >= 0:
            old_v, old_delta, old_scale = fresh[slots[t]], zeros, real(1)
        radial = (along + for_y[t] * y) * scale
        for_o, along = _step_back(
            rule, now, then, old_v, new_v, for_w, for_delta, for_change,
            scale, for_o, for_y[t], radial,
        )  # fmt: skip
        along = along * old_scale + for_o * o
        _add_for_rule(for_rule, now, old_v, old_delta, o, old_scale)
        _add_for_x(for_x[t], rule, for_change, o, new_v, for_y[t] * scale, old_v, for_o * old_scale)
        if slots[t] >= 0:
            for_w[:], for_delta[:], for_o, along = 0, 0, real(0), real(0)
    for i in range(len(for_w)):
        for_w[i] += for_o * x[0, i]


@serial
def _unfold(j: int, matrices: tuple[Array, ...], for_rule: Array, grads: tuple[Array, ...]) -> None:
    """From the gradients of eta * coefficient to those of the factors."""
    eta, for_eta = matrices[2][j], grads[2][j]
    for_eta[:] = 0
    for k in range(4):
        coefficient, for_product = matrices[3 + k][j], for_rule[k]
        _times(grads[3 + k][j], eta, for_product)
        for i in range(len(eta)):
            for_eta[i] += coefficient[i] * for_product[i]
    _scaled(grads[7][j], for_rule[4], eta.dtype.type(1))


@serial
def _forward_rows(first: int, last: int, arrays: tuple[Array, ...]) -> None:
    slots, fresh, x = arrays[0], arrays[1], arrays[2]
    matrices, (y, last_weight, last_delta) = arrays[3:11], arrays[11:14]
    (steps, inputs), kind = x.shape, x.dtype
    rule, trace = np.zeros((6, inputs), kind), np.empty((steps, 3), kind)
    v, momentum = np.empty((2, inputs), kind), np.empty((2, inputs), kind)
    for j in range(first, last):
        _load_row(j, matrices, rule, v, momentum)
        _replay(slots[:, j], fresh, x, rule, v, momentum, trace)
        for t in range(steps):
            y[t, j] = trace[t, 2]
        _scaled(last_weight[j], v[steps % 2], trace[-1, 1])
        _scaled(last_delta[j], momentum[steps % 2], kind.type(1))


@serial
def _backward_rows(first: int, last: int, arrays: tuple[Array, ...], for_x: Array) -> None:
    slots, fresh, x = arrays[0], arrays[1], arrays[2]
    matrices, (for_y, for_weight, for_delta), grads = arrays[3:11], arrays[11:14], arrays[14:22]
    (steps, inputs), kind = x.shape, x.dtype
    rule, trace = np.zeros((6, inputs), kind), np.empty((steps, 3), kind)
    v, momentum = np.empty((steps + 1, inputs), kind), np.empty((steps + 1, inputs), kind)
    for_rule = np.empty((6, inputs), kind)
    for j in range(first, last):
        _load_row(j, matrices, rule, v, momentum)
        _replay(slots[:, j], fresh, x, rule, v, momentum, trace)
        _scaled(grads[0][j], for_weight[j], kind.type(1))
        _scaled(grads[1][j], for_delta[j], kind.type(1))
        for_rule[:] = 0
        _rewind(
            slots[:, j], fresh, x, rule, v, momentum, trace,
            for_y[:, j], grads[0][j], grads[1][j], for_rule, for_x,
        )  # fmt: skip
        _unfold(j, matrices, for_rule, grads)


@parallel
def _forward(arrays: tuple[Array, ...]) -> None:
    rows = len(arrays[3])
    for share in prange(SHARES):
        _forward_rows(rows * share // SHARES, rows * (share + 1) // SHARES, arrays)


@parallel
def _backward(arrays: tuple[Array, ...], for_x: Array) -> None:
    rows = len(arrays[3])
    for share in prange(SHARES):
        _backward_rows(rows * share // SHARES, rows * (share + 1) // SHARES, arrays, for_x[share])
