"""The most memory that a piece of work needs beyond what was in use before it."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache
from threading import Event, Thread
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


class PeakMemory:
    """Exact on CUDA. Elsewhere it is sampled, and on a CPU without glibc it is unknown."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._done = device, Event()
        self._sampler: Thread | None = None
        self.bytes: int | None = None

    def __enter__(self) -> Self:
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)
            self._before = torch.cuda.memory_allocated(self._device)
        elif read_bytes := _allocation_reader(self._device.type):
            self._before, self.bytes = read_bytes(), 0
            self._sampler = Thread(target=self._sample, args=(read_bytes,), daemon=True)
            self._sampler.start()
        return self

    def _sample(self, read_bytes: Callable[[], int]) -> None:
        while not self._done.wait(SECONDS_BETWEEN_SAMPLES):
            self.bytes = max(self.bytes or 0, read_bytes() - self._before)

    def __exit__(self, *error: object) -> None:
        self._done.set()
        if self._sampler:
            self._sampler.join()
        elif self._device.type == "cuda":
            self.bytes = torch.cuda.max_memory_allocated(self._device) - self._before
