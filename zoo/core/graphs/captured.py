"""One pass of a body, and its gradients, as graphs that autograd sees as a single operator."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from zoo.core.errors import ZooError
from zoo.core.graphs import cuda
from zoo.core.graphs.operators import Operators, UnrepeatableError
from zoo.core.graphs.state import State

Run = Callable[[nn.Module, Tensor], Tensor]
Gradients = Sequence[Tensor | None]

TOLERANCE = 0.02
"""Of a result's norm. The kernels are the same, but attention's gradient sums in any order."""


class Captured:
    """Made only if its first replay equals the plain pass. The body is left as it was."""

    def __init__(self, run: Run, body: nn.Module, tensors: Sequence[Tensor], x: Tensor) -> None:
        self._run, self._has_gradients = run, torch.is_grad_enabled()
        self._pending: StorageWeakRef | None = None
        self._gradients: Gradients = ()
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(self._has_gradients),
            torch.autograd.set_multithreading_enabled(False),
            cuda.capture_stream(x.device),
        ):
            # A twin on the same memory keeps that memory alive. Its parameters are new to
            # autograd, which would else tie the capture to the default stream, and run their hooks.
            self._tensors = list(map(_alias, tensors))
            self._twin = _with_tensors(body, tensors, self._tensors)
            self._values = [tensor.detach().clone() for tensor in self._tensors]
            try:
                self._capture(x)
            finally:
                self._put_back()
                self._values.clear()

    def _capture(self, x: Tensor) -> None:
        """Run plainly, which also warms the stream up; record; replay, and compare."""
        state = State(self._twin, x.device)
        self._input, self._forward, self._backward = x.clone(), cuda.Graph(), cuda.Graph()
        known = [self._input, *self._tensors]
        output = self._plain_forward(plain := Operators(known, x.device))
        if not plain.calls:
            raise UnrepeatableError("these stages compute nothing")
        self._has_gradients &= output.requires_grad
        expected, self._cotangent = output.detach().clone(), _pattern(output.detach())
        plain.allow(self._cotangent)
        expected_gradients = self._plain_backward(plain, output) if self._has_gradients else ()
        del output
        self._put_back()
        self._input.zero_()  # Work that escapes the capture then gives another answer.
        recorded = Operators([*known, self._cotangent], x.device)
        self._output = self._forward.capture(lambda: self._plain_forward(recorded))
        if self._has_gradients:
            self._gradients = self._backward.capture(
                lambda: self._plain_backward(recorded, self._output), after=self._forward
            )
        if recorded.calls != plain.calls or State(self._twin, x.device) != state:
            raise UnrepeatableError("one pass differs from the next")
        with torch.no_grad():
            found = self.forward(x)
            found_gradients = self.backward(_pattern(expected)) if self._has_gradients else ()
        if not (_agree([found], [expected]) and _agree(found_gradients, expected_gradients)):
            raise UnrepeatableError("its replay differs from the plain pass")

    def _plain_forward(self, operators: Operators) -> Tensor:
        with operators:
            return self._run(self._twin, self._input)

    def _plain_backward(self, operators: Operators, output: Tensor) -> Gradients:
        # Retained, so that a backward pass overwrites no activation, and can be repeated.
        trained = _trained(self._tensors)
        with operators:
            return torch.autograd.grad(
                output, trained, self._cotangent, retain_graph=True, allow_unused=True
            )

    def _put_back(self) -> None:
        """Undo what a trial did, as to a batch normalisation's statistics."""
        for tensor, value in zip(self._tensors, self._values, strict=True):
            if not tensor.equal(value):
                tensor.data.copy_(value)

    @property
    def is_free(self) -> bool:
        """False while a backward pass may still need the activations of its last replay."""
        return self._pending is None or self._pending.expired()

    def __call__(self, x: Tensor, tensors: Sequence[Tensor]) -> Tensor:
        """The pass for x. `tensors` are the body's, as `State` lists them."""
        if not self._has_gradients:
            return self.forward(x)
        # Autograd frees this copy when the activations are no longer needed.
        kept = x.clone()
        self._pending = StorageWeakRef(kept.untyped_storage())
        return _Replay.apply(self, kept, *_trained(tensors))

    def forward(self, x: Tensor) -> Tensor:
        """A copy of the output, since the next replay overwrites the graph's own."""
        self._input.copy_(x)
        self._forward.replay()
        return self._output.detach().clone()

    def backward(self, cotangent: Tensor) -> Gradients:
        """Likewise, copies of the gradients."""
        with cuda.LOCK:
            self._cotangent.copy_(cotangent)
            self._backward.replay()
            copies = iter(torch._foreach_mul([g for g in self._gradients if g is not None], 1))
        return [None if gradient is None else next(copies) for gradient in self._gradients]

    def differentiable_backward(
        self, x: Tensor, trained: Sequence[Tensor], cotangent: Tensor
    ) -> Gradients:
        """For `create_graph=True`, which needs autograd's own record: the plain pass once more."""
        live = iter(trained)
        tensors = [next(live) if own.requires_grad else own.clone() for own in self._tensors]
        output = self._run(_with_tensors(self._twin, self._tensors, tensors), x.clone())
        if not torch.allclose(output, self._output, equal_nan=True):
            raise ZooError("The model changed before its second derivative. Set ZOO_GRAPHS=0.")
        return torch.autograd.grad(output, trained, cotangent, create_graph=True, allow_unused=True)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, captured: Captured, x: Tensor, *trained: Tensor) -> Tensor:
        context.captured, context.trained = captured, trained
        context.save_for_backward(x)
        return captured.forward(x)

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (x,), captured = context.saved_tensors, context.captured
        if torch.is_grad_enabled():
            return None, None, *captured.differentiable_backward(x, context.trained, cotangent)
        return None, None, *captured.backward(cotangent)


def _trained(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.requires_grad]


def _alias(tensor: Tensor) -> Tensor:
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(tensor.data, tensor.requires_grad)
    return tensor.data.requires_grad_(tensor.requires_grad)


def _with_tensors(module: nn.Module, old: Sequence[Tensor], new: Sequence[Tensor]) -> nn.Module:
    """A copy of the module that has the new tensors in place of the old."""
    return deepcopy(module, dict(zip(map(id, old), new, strict=True)))


def _pattern(like: Tensor) -> Tensor:
    """A cotangent without random numbers. A constant one would vanish in a normalisation."""
    values = torch.arange(like.numel(), device=like.device).sin()
    return torch.empty_like(like).copy_(values.view(like.shape))


def _agree(found: Gradients, expected: Gradients) -> bool:
    if not expected:
        return True
    first, second = (
        torch.cat([part.flatten().float() for part in parts if part is not None])
        for parts in (found, expected)
    )
    return bool((first - second).norm() <= TOLERANCE * second.norm())
