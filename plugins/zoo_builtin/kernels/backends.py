"""Choose which implementation of an operation runs, and in what precision."""

import textwrap
from collections.abc import Callable
from contextlib import nullcontext
from threading import Event
from typing import Literal, TypeVar

import torch
from torch import Tensor

from zoo import Task

Backend = Literal["reference", "numba", "triton"]
T = TypeVar("T")

_triton_failed = Event()


def fastest(x: Tensor) -> Backend:
    """The fused kernel for this tensor's device and type, where there is one."""
    if x.is_cpu and x.dtype in (torch.float32, torch.float64):
        return "numba"
    return "triton" if x.is_cuda and x.dtype == torch.float32 else "reference"


def is_autocast(x: Tensor) -> bool:
    """Whether autocast is on for this tensor's device."""
    device = x.device.type
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def at_least_float32(x: Tensor) -> Tensor:
    """Half precision as float32, and wider types as they are."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def dispatch(operation: Callable[[Backend], T], x: Tensor, backend: Backend | None) -> T:
    """Run the operation with autocast off, on the named backend or else the fastest that works.

    Triton needs a C compiler and Python's headers at first use. After its first failure,
    the references take its place for the rest of the process.
    """
    with torch.autocast(x.device.type, enabled=False) if is_autocast(x) else nullcontext():
        chosen = backend or fastest(x)
        if backend or chosen != "triton":
            return operation(chosen)
        if not _triton_failed.is_set():
            try:
                return operation("triton")
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # Import, compiler and driver errors share no base class.
                _triton_failed.set()
                cause = textwrap.shorten(f"{type(error).__name__}: {error}", 160)
                Task.note(f"Triton cannot run here, so slower plain torch is used ({cause})")
        return operation("reference")
