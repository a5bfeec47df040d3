"""The time that some work takes, and the most memory that it needs beyond what was in use."""

import ctypes
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Event, Lock, Thread
from typing import Self

import torch

SECONDS_BETWEEN_SAMPLES = 0.02
_MALLINFO_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [(name, ctypes.c_size_t) for name in _MALLINFO_FIELDS.split()]


@cache
def _allocation_reader(kind: str) -> Callable[[], int] | None:
    """A function that gives the bytes allocated now, where the platform has one."""
    if kind == "mps":
        return torch.mps.current_allocated_memory
    if platform.libc_ver()[0] != "glibc" or not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        return None
    libc.mallinfo2.restype = _Heap
    # Blocks in use on the heap, plus the large ones that are mapped by themselves.
    return lambda: (heap := libc.mallinfo2()).uordblks + heap.hblkhd


class Cost:
    """Measures its `with` block, but for the pauses. The caller waits for the device before both.

    Memory is exact on CUDA. Elsewhere it is sampled, and on a CPU without glibc it is unknown.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._done, self._pause = device, Event(), Lock()
        self._sampler: Thread | None = None
        self.seconds = 0.0
        self.bytes: int | None = None
        """Like `seconds`, it is up to date in a pause and after the block."""

    def __enter__(self) -> Self:
        if self._device.type == "cuda":
            self._before = torch.cuda.memory_allocated(self._device)
        elif read_bytes := _allocation_reader(self._device.type):
            self._before, self.bytes = read_bytes(), 0
            self._sampler = Thread(target=self._sample, args=(read_bytes,), daemon=True)
            self._sampler.start()
        self._go()
        return self

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Neither the block's time counts, nor the memory that it frees again."""
        self._stop()
        with self._pause:
            yield
        self._go()

    def add(self, seconds: float, peak: int | None) -> None:
        """Count an earlier part of the same work."""
        self.seconds += seconds
        if peak is not None:
            self._reach(peak)

    def _reach(self, peak: int) -> None:
        self.bytes = max(self.bytes or 0, peak)

    def _go(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)
        self._since = time.perf_counter()

    def _stop(self) -> None:
        self.seconds += time.perf_counter() - self._since
        if self._device.type == "cuda":
            self._reach(torch.cuda.max_memory_allocated(self._device) - self._before)

    def _sample(self, read_bytes: Callable[[], int]) -> None:
        while not self._done.wait(SECONDS_BETWEEN_SAMPLES):
            if self._pause.acquire(blocking=False):
                self._reach(read_bytes() - self._before)
                self._pause.release()

    def __exit__(self, *error: object) -> None:
        self._stop()
        self._done.set()
        if self._sampler:
            self._sampler.join()
