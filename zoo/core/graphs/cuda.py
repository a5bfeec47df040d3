"""The calls that need a GPU."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import RLock
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

LOCK = RLock()
"""Captures and replays take turns: they share a stream, and cuBLAS's workspace on it."""


def can_replay(x: Tensor) -> bool:
    """Whether work on x goes to a GPU's default stream, which keeps replays in order."""
    return x.is_cuda and torch.cuda.current_stream(x.device) == torch.cuda.default_stream(x.device)


def generator_state(device: torch.device) -> bytes:
    """It changes whenever the device draws random numbers."""
    return torch.cuda.get_rng_state(device).numpy().tobytes()


def has_room(device: torch.device) -> bool:
    """Whether half of the memory is free. A graph keeps its own, which plain passes cannot use."""
    for _ in range(2):
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(device)
        if 2 * free > total:
            return True
        gc.collect()  # A finished cell's graphs may hang in a cycle.
    return False


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    # torch hands out the same 32 streams of each priority in turn. The feed's has the usual one.
    return torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]


@contextmanager
def capture_stream(device: torch.device) -> Iterator[None]:
    """Put the block's work on a stream that can be captured, in order with the default one."""
    side, default = _capture_stream(device), torch.cuda.default_stream(device)
    side.wait_stream(default)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield
    finally:
        default.wait_stream(side)


class Graph:
    """Work on the device at fixed addresses."""

    def __init__(self) -> None:
        self._graph = torch.cuda.CUDAGraph()

    def capture(self, work: Callable[[], T], after: "Graph | None" = None) -> T:
        """Record the work without doing it. Its results hold values after each `replay`.

        With `after`, it shares the memory of that graph, which must always be replayed first.
        """
        # Not `torch.cuda.graph`, which stays on its stream after a failure, and waits for the
        # whole device. No garbage is collected meanwhile: freeing another graph ends a capture.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return self._record(work, after)
        except Exception:
            # Some releases of torch refuse to draw random numbers until a capture has ended well.
            with suppress(Exception):
                Graph()._record(lambda: torch.zeros(1, device="cuda"), None)
            raise
        finally:
            if was_collecting:
                gc.enable()

    def _record(self, work: Callable[[], T], after: "Graph | None") -> T:
        # In the default mode, another thread's copy or allocation would fail, and end the capture.
        pool = after._graph.pool() if after else None
        self._graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            return work()
        finally:
            self._graph.capture_end()

    def replay(self) -> None:
        """Queue the work on the current stream."""
        self._graph.replay()
