"""A layer whose weights follow a learned Hebbian rule along a sequence."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo_builtin.kernels import hebb_reference
from zoo_builtin.kernels.backends import Backend, fastest


def hebb_scan(
    x: Tensor,
    weight: Tensor,
    delta: Tensor,
    eta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor,
    e: Tensor,
    resets: tuple[Tensor, Tensor] | None = None,
    *,
    backend: Backend | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each step's output, and the weights and their momentum after the last step.

    `x` is (steps, inputs) and the others are (outputs, inputs). For each row of `x`:

        o = weight @ x
        delta = eta * (a * x * o + b * x + c * o - d * weight) + e * delta
        weight = weight + delta, with each row scaled to unit length
        y = weight @ x

    `resets` is `(slots, fresh)`: integers (steps, outputs), and rows (count, inputs).
    Where `slots[t, j]` is not negative, neuron j begins step t with the weights
    `fresh[slots[t, j]]` and no momentum. No gradient flows to `fresh`.
    """
    matrices = (weight, delta, eta, a, b, c, d, e)
    if x.dim() != 2 or any(m.shape != (len(weight), x.shape[1]) for m in matrices):
        raise ValueError("x must be (steps, inputs), and the other tensors (outputs, inputs)")
    if any((m.dtype, m.device) != (x.dtype, x.device) for m in matrices):
        raise ValueError("all tensors must have one type and one device")
    if resets is None:
        slots, fresh = x.new_full((len(x), len(weight)), -1, dtype=torch.int32), x[:0]
    else:
        slots, fresh = resets
        if slots.shape != (len(x), len(weight)) or fresh.shape[1:] != x.shape[1:]:
            raise ValueError("resets must be slots (steps, outputs) and rows (count, inputs)")
        # The kernels check no bounds. On a GPU this does not wait for the result.
        torch._assert_async((slots < len(fresh)).all(), "a slot is past the last fresh row")
    slots, fresh = slots.to(x.device, torch.int32), fresh.detach().to(x)
    if len(x) == 0:
        return x @ weight.T, weight, delta
    backend = backend or fastest(x)
    if backend == "reference":
        return hebb_reference.scan(x, weight, delta, (eta, a, b, c, d, e), slots, fresh)
    if backend == "numba":
        from zoo_builtin.kernels import hebb_numba

        return _Fused.apply(hebb_numba, slots, fresh, x, *matrices)
    from zoo_builtin.kernels import hebb_triton

    return _Fused.apply(hebb_triton, slots, fresh, x, *matrices)


class _Fused(torch.autograd.Function):
    """Stores only its inputs: the backward kernels replay each neuron's history."""

    @staticmethod
    def forward(context: Any, kernels: ModuleType, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.kernels = kernels
        context.save_for_backward(*inputs)
        slots, _, x, weight, *_ = inputs
        outputs = x.new_empty(slots.shape), x.new_empty(weight.shape), x.new_empty(weight.shape)
        kernels.forward(*_dense(inputs), *outputs)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        inputs = context.saved_tensors
        # One block, which the allocator reuses, where eight would be faulted in at each call.
        outgoing = inputs[3].new_empty(8, *inputs[3].shape).unbind()
        for_x = context.kernels.backward(*_dense(inputs), *_dense(incoming), *outgoing)
        return None, None, None, for_x, *outgoing


def _dense(tensors: tuple[Tensor, ...]) -> list[Tensor]:
    return [tensor.detach().contiguous() for tensor in tensors]
