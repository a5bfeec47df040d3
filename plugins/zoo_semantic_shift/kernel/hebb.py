"""A layer whose weights follow a learned Hebbian rule along a sequence."""

from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo_builtin.kernels.backends import Backend, at_least_float32, dispatch, is_autocast
from zoo_semantic_shift.kernel import hebb_reference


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

    Under autocast, the scan and its results are float32.
    """
    matrices = [weight, delta, eta, a, b, c, d, e]
    if is_autocast(x):
        x, *matrices = map(at_least_float32, (x, *matrices))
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
        return (x @ matrices[0].T).to(x), matrices[0], matrices[1]

    def scan(chosen: Backend) -> tuple[Tensor, Tensor, Tensor]:
        if chosen == "reference":
            return hebb_reference.scan(slots, fresh, x, *matrices)
        return _Fused.apply(chosen, backend, slots, fresh, x, *matrices)

    return dispatch(scan, x, backend)


class _Fused(torch.autograd.Function):
    """Stores only its inputs: the backward kernels replay each neuron's history."""

    @staticmethod
    def forward(
        context: Any, chosen: Backend, requested: Backend | None, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        context.kernels = import_module(f"zoo_semantic_shift.kernel.hebb_{chosen}")
        context.requested = requested
        context.save_for_backward(*inputs)
        slots, _, x, weight, *_ = inputs
        outputs = x.new_empty(slots.shape), x.new_empty(weight.shape), x.new_empty(weight.shape)
        context.kernels.forward(*_dense(inputs), *outputs)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        slots, fresh, x, *matrices = inputs = _dense(context.saved_tensors)

        def differentiate(chosen: Backend) -> tuple[Tensor, ...]:
            if chosen == "reference":  # Triton compiled the forward kernel, but not this one.
                scan = partial(hebb_reference.scan, slots, fresh)
                return torch.autograd.functional.vjp(scan, (x, *matrices), grad_outputs)[1]
            # One block, which the allocator reuses, where eight would be faulted in at each call.
            grads = x.new_empty(8, *matrices[0].shape).unbind()
            return context.kernels.backward(*inputs, *_dense(grad_outputs), *grads), *grads

        return None, None, None, None, *dispatch(differentiate, x, context.requested)


def _dense(tensors: tuple[Tensor, ...]) -> list[Tensor]:
    return [tensor.detach().contiguous() for tensor in tensors]
