"""Decide for each pass of a body whether to run it, capture it or replay it."""

import os
import pickle
import random
from collections import Counter
from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from zoo.core.graphs import cuda
from zoo.core.graphs.captured import Captured, Run
from zoo.core.graphs.operators import UnrepeatableError
from zoo.core.graphs.state import State
from zoo.core.progress import note_once

PATIENCE = 32
"""A pass is captured once it has come this often. A capture costs some tens of passes."""
MAX_CAPTURES = 16
"""For one model, failures included. A server's rarer batch sizes then run plainly."""
MAX_PENDING = 3
"""Of equal passes that wait for one backward pass, this many get a graph of their own."""
MAX_STATES = 4
"""A step may switch its body between this many states, as between two kinds of statistics."""
MAX_COUNTED = 1024


class Passes:
    """One model's graphs, each under the key of all that its pass depends on."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, list[Captured]] = {}
        self._states: list[State] = []
        self._captures = 0
        # These two go by the keys' hashes: a key holds on to tensors, and may never recur.
        self._counts = Counter[int]()
        self._is_capturable: dict[int, bool] = {}

    def run(self, run: Run, body: nn.Module, x: Tensor, variant: Hashable) -> Tensor:
        """`run(body, x)`, as a replay where that is safe. `variant` tells `run`s apart."""
        if torch.compiler.is_compiling() or not (cuda.can_replay(x) and _is_ordinary(x)):
            return run(body, x)
        state = self._state(body, x.device)
        key = (variant, x.shape, x.stride(), x.dtype, x.device, _modes(), state)
        name = hash(key)
        with cuda.LOCK:
            graphs = self._graphs.get(key, [])
            graph = next((graph for graph in graphs if graph.is_free), None)
            may_capture = self._captures < MAX_CAPTURES and len(graphs) < MAX_PENDING
            if not graph and may_capture and self._is_capturable.get(name):
                self._captures += 1
                if graph := _capture(run, body, state, x):
                    self._graphs[key] = [*graphs, graph]
                self._is_capturable[name] = graph is not None
            if graph:
                return graph(x, state.tensors)
            if len(self._counts) > MAX_COUNTED:
                self._counts.clear()
            self._counts[name] += 1
            is_due = self._counts[name] >= PATIENCE and name not in self._is_capturable
        if not (is_due and may_capture):
            return run(body, x)
        # A real pass shows the side effects, so that no trial ever causes one.
        generators = _generators(x.device)
        output, obstacle = run(body, x), state.obstacle
        if _generators(x.device) != generators:
            obstacle = "it draws random numbers"
        elif State(body, x.device) != state:
            obstacle = "a pass changes its attributes"
        if obstacle:
            _say(obstacle)
        self._is_capturable[name] = not obstacle
        return output

    def _state(self, body: nn.Module, device: torch.device) -> State:
        for state in self._states:
            if state.is_current(body):
                return state
        state = State(body, device)
        self._states = [state, *self._states][:MAX_STATES]
        return state

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A model's copy, or its pickle, starts without graphs."""
        return Passes, ()


def _capture(run: Run, body: nn.Module, state: State, x: Tensor) -> Captured | None:
    try:
        if cuda.has_room(x.device):
            graph = Captured(run, body, state.tensors, x)
            if cuda.has_room(x.device):
                return graph
        raise UnrepeatableError("over half of the GPU's memory is in use")
    except Exception as error:  # A driver, a library or a user's layer may fail in any way.
        _say(str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__)
        return None


def _say(obstacle: str) -> None:
    note_once(f"The model runs without a CUDA graph, which is only slower: {obstacle}.")


def _is_ordinary(x: Tensor) -> bool:
    """Whether nothing traces, transforms or watches this pass."""
    return (
        os.environ.get("ZOO_GRAPHS") != "0"
        and type(x) is Tensor
        and not x.requires_grad
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and not torch.is_autocast_enabled(x.device.type)
        and not torch.is_anomaly_enabled()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._is_torch_function_mode_enabled()
        and not torch._C._len_torch_dispatch_stack()
        and not nn.modules.module._has_any_global_hook()  # type: ignore[no-untyped-call]
        and forward_ad._current_level < 0
        and not _has_saved_tensor_hooks()
    )


def _has_saved_tensor_hooks() -> bool:
    """As under checkpointing. torch has no question for it, but refuses to disable active ones."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


def _modes() -> tuple[bool, ...]:
    is_strict = torch.are_deterministic_algorithms_enabled()
    return torch.is_grad_enabled(), torch.backends.cudnn.deterministic, is_strict


def _generators(device: torch.device) -> tuple[object, ...]:
    host = torch.get_rng_state().numpy().tobytes(), pickle.dumps(np.random.get_state())
    return *host, random.getstate(), cuda.generator_state(device)
