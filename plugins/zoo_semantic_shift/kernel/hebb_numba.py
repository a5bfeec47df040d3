"""The Hebbian scan on a CPU. `hebb_scan` gives the equations.

Each neuron's row evolves alone, so one thread takes it through the whole sequence while it
is in cache. Resets cut that sequence into independent segments. Loads and stores bound the
speed, so each loop computes all that it can from what it has loaded.

A thread works in three matrices, whose rows are padded with zeros to whole lanes:

- `work` has the rows named below.
- `v` has the weights before normalisation, w = scale * v. Step t reads row t + 1.
- `trace` has the numbers of step t in row t + 1.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from zoo_builtin.kernels.numba_setup import inline, parallel, serial, use_torch_threads
from zoo_semantic_shift.kernel.hebb_reference import MIN_NORM
from zoo_semantic_shift.kernel.lanes import LANES, load, store, total, zeros

Array = np.ndarray

MIN_CHUNKS = 8
"""Rows are divided into this many chunks, or one for each thread if there are more threads."""
BLOCK = 16
"""The coefficients' gradients are accumulated for this many steps in one loop."""
A, B, C, D, E = range(5)
"""Rows of `work`: the coefficients, the first four with eta multiplied in."""
GRAD_A, GRAD_B, GRAD_C, GRAD_D, GRAD_E = range(5, 10)
"""Their gradients."""
ONES, DELTA, GRAD_W, GRAD_DELTA, GRAD_CHANGE = range(10, 15)
"""From `GRAD_CHANGE` on, a row for each step of a block holds the gradient of its delta."""
POST, SCALE, OUT, GRAD_POST = range(4)
"""The columns of `trace`: the postsynaptic activity o, the scale of the weights before the step,
the output y, and the gradient of o."""


def forward(*tensors: Tensor) -> None:
    """Fill the last three tensors with the outputs, the weights and their momentum."""
    use_torch_threads()
    slots, fresh, x, *matrices, y, last_weight, last_delta = tensors
    y_by_neuron = y.new_empty(y.shape[::-1])
    inputs = (slots.T.contiguous(), fresh, _padded(x), *matrices)
    arrays = tuple(t.numpy() for t in (*inputs, y_by_neuron, last_weight, last_delta))
    _forward(arrays, _scratch(x, GRAD_CHANGE).numpy(), _scratch(x, 2).numpy())
    y.copy_(y_by_neuron.T)


def backward(*tensors: Tensor) -> Tensor:
    """Fill the last eight tensors with the matrices' gradients, and return that of x."""
    use_torch_threads()
    slots, fresh, x, *rest = tensors
    matrices, (grad_y, *grads) = rest[:8], rest[8:]
    inputs = (slots.T.contiguous(), fresh, _padded(x), *matrices, grad_y.T.contiguous(), *grads)
    work, v, grad_x = (_scratch(x, rows) for rows in (GRAD_CHANGE + BLOCK, len(x) + 2, len(x)))
    _backward(tuple(t.numpy() for t in inputs), work.numpy(), v.numpy(), grad_x.numpy())
    return grad_x[:, :, : x.shape[1]].sum(0)


def _padding(x: Tensor) -> int:
    """Up to whole lanes, and one more so that rows do not all fall on the same cache sets."""
    return -x.shape[1] % LANES + LANES


def _padded(x: Tensor) -> Tensor:
    """With a spare row too, as each step looks at the next one's input."""
    return torch.nn.functional.pad(x, (0, _padding(x), 0, 1))


def _scratch(x: Tensor, rows: int) -> Tensor:
    """A matrix of zeros for each chunk. Unlike NumPy, torch aligns it with the cache's lines."""
    chunks = max(MIN_CHUNKS, torch.get_num_threads())
    return x.new_zeros(chunks, rows, x.shape[1] + _padding(x))


@inline
def _dot(left: Array, left_row: int, right: Array, right_row: int) -> float:
    sums = zeros(left)
    for i in range(0, left.shape[1] - LANES, LANES):
        sums += load(left, left_row, i) * load(right, right_row, i)
    return total(sums)


@inline
def _scale(to: Array, factor: float, row: Array, n: int) -> None:
    for i in range(n):
        to[i] = factor * row[i]


@inline
def _multiply(to: Array, left: Array, right: Array) -> None:
    for i in range(len(left)):
        to[i] = left[i] * right[i]


@inline
def _forward_segment(
    x: Array, start: int, stop: int, work: Array, v: Array, trace: Array, mask: int
) -> None:
    """Rows of `v` are numbered `& mask`: a mask of 1 keeps two rows, and -1 the whole history."""
    one = x.dtype.type(1)
    o, scale = _dot(v, 1, x, start), one
    trace[0, SCALE] = 1
    for t in range(stop - start):
        trace[t + 1, POST], trace[t + 1, SCALE] = o, scale
        squares = dot_now = dot_next = zeros(x)
        for i in range(0, x.shape[1] - LANES, LANES):
            pre, w = load(x, start + t, i), scale * load(v, (t + 1) & mask, i)
            change = (
                (load(work, A, i) * o + load(work, B, i)) * pre
                + load(work, C, i) * o
                - load(work, D, i) * w
                + load(work, E, i) * load(work, DELTA, i)
            )
            moved = w + change
            squares += moved * moved
            dot_now += moved * pre
            dot_next += moved * load(x, start + t + 1, i)
            store(work, DELTA, i, change)
            store(v, (t + 2) & mask, i, moved)
        scale = one / max(np.sqrt(total(squares)), x.dtype.type(MIN_NORM))
        trace[t + 1, OUT], o = scale * total(dot_now), scale * total(dot_next)
    trace[stop - start + 1, SCALE] = scale


@inline
def _add_block_grads(
    x: Array, start: int, first: int, last: int, work: Array, v: Array, trace: Array, grad_x: Array
) -> None:
    """Add what steps `first` to `last` give the gradients of the coefficients and of x.

    Their OUT and GRAD_POST now weigh the new and the old weights. Momentum is not stored: it is
    the last change of the weights.
    """
    for i in range(0, x.shape[1] - LANES, LANES):
        a, b = load(work, A, i), load(work, B, i)
        grad_a, grad_b, grad_c = load(work, GRAD_A, i), load(work, GRAD_B, i), load(work, GRAD_C, i)
        grad_d, grad_e = load(work, GRAD_D, i), load(work, GRAD_E, i)
        w, old_v = trace[first, SCALE] * load(v, first, i), load(v, first + 1, i)
        for t in range(first, last):
            g, o = load(work, GRAD_CHANGE + t - first, i), trace[t + 1, POST]
            by_pre, new_v = g * load(x, start + t, i), load(v, t + 2, i)
            grad_e += g * (old_v - w)
            w = trace[t + 1, SCALE] * old_v
            grad_a += by_pre * o
            grad_b += by_pre
            grad_c += g * o
            grad_d -= g * w
            added = g * (a * o + b) + trace[t + 1, GRAD_POST] * old_v + trace[t + 1, OUT] * new_v
            store(grad_x, start + t, i, load(grad_x, start + t, i) + added)
            old_v = new_v
        store(work, GRAD_A, i, grad_a)
        store(work, GRAD_B, i, grad_b)
        store(work, GRAD_C, i, grad_c)
        store(work, GRAD_D, i, grad_d)
        store(work, GRAD_E, i, grad_e)


@inline
def _backward_segment(
    x: Array, start: int, stop: int, work: Array, v: Array, trace: Array,
    grad_y: Array, grad_x: Array,
) -> None:  # fmt: skip
    """Backpropagate GRAD_W and GRAD_DELTA through a segment, and add to the other gradients.

    The gradient that reaches the weights through o is `grad_post * x`. As `grad_post` is known
    only after a step's loop, the next loop adds that term. Through normalisation,
    grad_v = scale * (grad_w - (grad_w . w) w); `along` is grad_w . w, also summed a loop ahead.
    """
    steps, width = stop - start, x.shape[1] - LANES
    scale = trace[steps + 1, SCALE]
    grad_post, along = x.dtype.type(0), scale * _dot(work, GRAD_W, v, steps + 1)
    later_change, momentum = GRAD_DELTA, ONES
    for t in range(steps - 1, -1, -1):
        grad_out, grad_change = grad_y[start + t], GRAD_CHANGE + t % BLOCK
        radial = (along + grad_out * trace[t + 1, OUT]) * scale
        post_sums = along_sums = zeros(x)
        for i in range(0, width, LANES):
            pre = load(x, start + t, i)
            grad_moved = scale * (
                load(work, GRAD_W, i)
                + grad_post * load(x, start + t + 1, i)
                + grad_out * pre
                - radial * load(v, t + 2, i)
            )
            g = grad_moved + load(work, momentum, i) * load(work, later_change, i)
            kept = grad_moved - g * load(work, D, i)
            post_sums += g * (load(work, A, i) * pre + load(work, C, i))
            along_sums += kept * load(v, t + 1, i)
            store(work, grad_change, i, g)
            store(work, GRAD_W, i, kept)
        trace[t + 1, OUT], scale = grad_out * scale, trace[t + 1, SCALE]
        grad_post, later_change, momentum = total(post_sums), grad_change, E
        trace[t + 1, GRAD_POST] = grad_post * scale
        along = total(along_sums) * scale + grad_post * trace[t + 1, POST]
        if t % BLOCK == 0:
            _add_block_grads(x, start, t, min(t + BLOCK, steps), work, v, trace, grad_x)
    for i in range(0, width, LANES):
        store(work, GRAD_W, i, load(work, GRAD_W, i) + grad_post * load(x, start, i))
        store(work, GRAD_DELTA, i, load(work, GRAD_CHANGE, i) * load(work, E, i))


@serial
def _load_rule(j: int, matrices: tuple[Array, ...], work: Array) -> None:
    for k in range(4):
        _multiply(work[k], matrices[2][j], matrices[3 + k][j])
    _scale(work[E], work.dtype.type(1), matrices[7][j], matrices[7].shape[1])


@serial
def _begin_segment(
    j: int, slot: int, fresh: Array, matrices: tuple[Array, ...], work: Array, v: Array
) -> None:
    """Set its first weights and momentum, as if an earlier step had made that change."""
    one, n = v.dtype.type(1), fresh.shape[1]
    work[DELTA], v[1] = 0, 0
    _scale(v[1], one, fresh[slot] if slot >= 0 else matrices[0][j], n)
    if slot < 0:
        _scale(work[DELTA], one, matrices[1][j], n)
    for i in range(0, n, LANES):
        store(v, 0, i, load(v, 1, i) - load(work, DELTA, i))


@serial
def _split_rule_grads(
    j: int, matrices: tuple[Array, ...], work: Array, grads: tuple[Array, ...]
) -> None:
    """From the gradients of eta * coefficient to those of eta and the coefficient."""
    eta, grad_eta = matrices[2][j], grads[2][j]
    grad_eta[:] = 0
    for k in range(4):
        coefficient, grad_product = matrices[3 + k][j], work[GRAD_A + k]
        _multiply(grads[3 + k][j], eta, grad_product)
        for i in range(len(eta)):
            grad_eta[i] += coefficient[i] * grad_product[i]
    _scale(grads[7][j], eta.dtype.type(1), work[GRAD_E], len(eta))


@serial
def _forward_rows(first: int, last: int, arrays: tuple[Array, ...], work: Array, v: Array) -> None:
    (slots, fresh, x), matrices = arrays[:3], arrays[3:11]
    y, last_weight, last_delta = arrays[11:]
    steps, n = slots.shape[1], fresh.shape[1]
    trace = np.empty((steps + 2, 4), x.dtype)
    for j in range(first, last):
        _load_rule(j, matrices, work)
        start = length = 0
        for stop in range(1, steps + 1):
            if stop == steps or slots[j, stop] >= 0:
                _begin_segment(j, slots[j, start], fresh, matrices, work, v)
                _forward_segment(x, start, stop, work, v, trace, 1)
                for t in range(start, stop):
                    y[j, t] = trace[t - start + 1, OUT]
                length, start = stop - start, stop
        _scale(last_weight[j], trace[length + 1, SCALE], v[(length + 1) & 1], n)
        _scale(last_delta[j], x.dtype.type(1), work[DELTA], n)


@serial
def _backward_rows(
    first: int, last: int, arrays: tuple[Array, ...], work: Array, v: Array, grad_x: Array
) -> None:
    (slots, fresh, x), matrices = arrays[:3], arrays[3:11]
    (grad_y, grad_last_weight, grad_last_delta), grads = arrays[11:14], arrays[14:]
    steps, n, one = slots.shape[1], fresh.shape[1], x.dtype.type(1)
    trace = np.empty((steps + 2, 4), x.dtype)
    for j in range(first, last):
        work[GRAD_A:], stop = 0, steps
        work[ONES] = 1
        _load_rule(j, matrices, work)
        _scale(work[GRAD_W], one, grad_last_weight[j], n)
        _scale(work[GRAD_DELTA], one, grad_last_delta[j], n)
        for start in range(steps - 1, -1, -1):
            if start == 0 or slots[j, start] >= 0:
                _begin_segment(j, slots[j, start], fresh, matrices, work, v)
                _forward_segment(x, start, stop, work, v, trace, -1)
                _backward_segment(x, start, stop, work, v, trace, grad_y[j], grad_x)
                stop = start
                if slots[j, start] >= 0:
                    work[GRAD_W], work[GRAD_DELTA] = 0, 0
        _scale(grads[0][j], one, work[GRAD_W], n)
        _scale(grads[1][j], one, work[GRAD_DELTA], n)
        _split_rule_grads(j, matrices, work, grads)


@parallel
def _forward(arrays: tuple[Array, ...], work: Array, v: Array) -> None:
    rows, chunks = len(arrays[3]), len(work)
    for k in prange(chunks):
        _forward_rows(rows * k // chunks, rows * (k + 1) // chunks, arrays, work[k], v[k])


@parallel
def _backward(arrays: tuple[Array, ...], work: Array, v: Array, grad_x: Array) -> None:
    rows, chunks = len(arrays[3]), len(work)
    for k in prange(chunks):
        first, last = rows * k // chunks, rows * (k + 1) // chunks
        _backward_rows(first, last, arrays, work[k], v[k], grad_x[k])
