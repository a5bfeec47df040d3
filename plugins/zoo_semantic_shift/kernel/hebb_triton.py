# mypy: disable-error-code="no-untyped-def,untyped-decorator,misc"
"""The Hebbian scan on a GPU. A program holds one neuron's row in registers for all steps.

Kernel arguments have no annotations, as Triton gives annotations a meaning of its offset.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from zoo_semantic_shift.kernel import hebb_reference

MIN_NORM = tl.constexpr(hebb_reference.MIN_NORM)
SCRATCH_BYTES = 96 * 2**20
"""The backward pass runs as many programs as have room here for one row's history each."""


def forward(*tensors: Tensor) -> None:
    """Fill the last three tensors with the outputs, the weights and their momentum."""
    (steps, outputs), inputs = tensors[0].shape, tensors[2].shape[1]
    with torch.cuda.device_of(tensors[2]):
        forward_kernel[(outputs,)](*tensors, steps, outputs, inputs, **_launch_options(inputs))


def backward(*tensors: Tensor) -> Tensor:
    """Fill the last eight tensors with the matrices' gradients, and return that of x."""
    (steps, outputs), x = tensors[0].shape, tensors[2]
    max_programs = max(1, min(outputs, SCRATCH_BYTES // (3 * x.nbytes)))
    programs = triton.cdiv(outputs, triton.cdiv(outputs, max_programs))
    grad_x, history = x.new_zeros(programs, *x.shape), x.new_empty(programs, 2, *x.shape)
    with torch.cuda.device_of(x):
        backward_kernel[(programs,)](
            *tensors, grad_x, history, steps, outputs, x.shape[1], **_launch_options(x.shape[1])
        )
    return grad_x.sum(0)


def _launch_options(inputs: int) -> dict[str, int]:
    block = max(triton.next_power_of_2(inputs), 32)
    return {"BLOCK": block, "num_warps": min(max(block // 256, 1), 16)}


@triton.jit
def _read(pointers, inside):
    return tl.load(pointers, mask=inside, other=0.0)


@triton.jit
def _load_rule(eta, A, B, C, D, E, row, inside):
    """One row's eta, its a to d with eta multiplied in, and its e."""
    rate, e = _read(eta + row, inside), _read(E + row, inside)
    a, b = rate * _read(A + row, inside), rate * _read(B + row, inside)
    c, d = rate * _read(C + row, inside), rate * _read(D + row, inside)
    return rate, a, b, c, d, e


@triton.jit
def _apply_reset(slot, fresh, inputs, columns, inside, w, momentum):
    """The state that a step begins with."""
    if slot >= 0:
        w = _read(fresh + slot * inputs + columns, inside)
        momentum = tl.zeros_like(momentum)
    return w, momentum


@triton.jit
def _step(now, w, momentum, a, b, c, d, e):
    """One update, as `hebb_scan` gives it, with eta already multiplied into a to d."""
    o = tl.sum(w * now)
    change = (a * o + b) * now + c * o - d * w + e * momentum
    moved = w + change
    scale = 1.0 / tl.maximum(tl.sqrt(tl.sum(moved * moved)), MIN_NORM)
    return moved * scale, change, o, scale


@triton.jit(do_not_specialize=["steps", "outputs"])
def forward_kernel(
    slots, fresh, x, weight, delta, eta, A, B, C, D, E, y, last_weight, last_delta,
    steps, outputs, inputs, BLOCK: tl.constexpr,
):  # fmt: skip
    j, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside, row = columns < inputs, j * inputs + columns
    _rate, a, b, c, d, e = _load_rule(eta, A, B, C, D, E, row, inside)
    w, momentum = _read(weight + row, inside), _read(delta + row, inside)
    for t in range(steps):
        now, slot = _read(x + t * inputs + columns, inside), tl.load(slots + t * outputs + j)
        w, momentum = _apply_reset(slot, fresh, inputs, columns, inside, w, momentum)
        w, momentum, _o, _scale = _step(now, w, momentum, a, b, c, d, e)
        tl.store(y + t * outputs + j, tl.sum(w * now))
    tl.store(last_weight + row, w, mask=inside)
    tl.store(last_delta + row, momentum, mask=inside)


@triton.jit(do_not_specialize=["steps", "outputs"])
def backward_kernel(
    slots, fresh, x, weight, delta, eta, A, B, C, D, E, grad_y, grad_last_weight, grad_last_delta,
    grad_weight, grad_delta, grad_eta, grad_A, grad_B, grad_C, grad_D, grad_E, grad_x, history,
    steps, outputs, inputs, BLOCK: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, BLOCK)
    inside, offset = columns < inputs, tl.program_id(0) * steps * inputs
    past_w = history + 2 * offset + columns
    past_momentum = past_w + steps * inputs
    for j in range(tl.program_id(0), outputs, tl.num_programs(0)):
        row = j * inputs + columns
        rate, a, b, c, d, e = _load_rule(eta, A, B, C, D, E, row, inside)
        w, momentum = _read(weight + row, inside), _read(delta + row, inside)
        for t in range(steps):
            now, slot = _read(x + t * inputs + columns, inside), tl.load(slots + t * outputs + j)
            w, momentum = _apply_reset(slot, fresh, inputs, columns, inside, w, momentum)
            tl.store(past_w + t * inputs, w, mask=inside)
            tl.store(past_momentum + t * inputs, momentum, mask=inside)
            w, momentum, _o, _scale = _step(now, w, momentum, a, b, c, d, e)
        tl.debug_barrier()

        gw, gm = _read(grad_last_weight + row, inside), _read(grad_last_delta + row, inside)
        ga = tl.zeros_like(gw)
        gb, gc, gd, ge = ga, ga, ga, ga
        for back in range(steps):
            t = steps - 1 - back
            now, gy = _read(x + t * inputs + columns, inside), tl.load(grad_y + t * outputs + j)
            w, momentum = (
                _read(past_w + t * inputs, inside),
                _read(past_momentum + t * inputs, inside),
            )
            unit, _change, o, scale = _step(now, w, momentum, a, b, c, d, e)
            gw += gy * now
            grad_moved = scale * (gw - tl.sum(gw * unit) * unit)
            g = grad_moved + gm
            grad_o = tl.sum(g * (a * now + c))
            ga += g * now * o
            gb += g * now
            gc += g * o
            gd -= g * w
            ge += g * momentum
            grad_now = grad_x + offset + t * inputs + columns
            added = gy * unit + g * (a * o + b) + grad_o * w
            tl.store(grad_now, _read(grad_now, inside) + added, mask=inside)
            continues = tl.load(slots + t * outputs + j) < 0
            gw = tl.where(continues, grad_moved - g * d + grad_o * now, 0.0)
            gm = tl.where(continues, g * e, 0.0)
        tl.debug_barrier()

        grad_rate = ga * _read(A + row, inside) + gb * _read(B + row, inside)
        grad_rate += gc * _read(C + row, inside) + gd * _read(D + row, inside)
        tl.store(grad_eta + row, grad_rate, mask=inside)
        tl.store(grad_A + row, rate * ga, mask=inside)
        tl.store(grad_B + row, rate * gb, mask=inside)
        tl.store(grad_C + row, rate * gc, mask=inside)
        tl.store(grad_D + row, rate * gd, mask=inside)
        tl.store(grad_E + row, ge, mask=inside)
        tl.store(grad_weight + row, gw, mask=inside)
        tl.store(grad_delta + row, gm, mask=inside)
