"""Choose the device that a run computes on."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from zoo.errors import ZooError

M = TypeVar("M", bound=torch.nn.Module)


def find_device(name: str | None = None) -> torch.device:
    """The named device, or else the best one present: CUDA, then MPS, then the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    wanted = (name or "auto").strip().lower()
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(wanted, wanted)
    if wanted not in present:
        raise ZooError(f"This machine has no device '{name}'. Choose from: {', '.join(present)}.")
    return torch.device(wanted)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch on the CPU and this device for the block, and then restore the caller's state.

    No other device is touched: `torch.random.fork_rng()` would start every GPU.
    """
    cpu_state = torch.get_rng_state()
    backend = getattr(torch, device.type) if device.type in ("cuda", "mps") else None
    device_state = backend and backend.get_rng_state(device)
    torch.default_generator.manual_seed(seed)
    if backend:
        backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
    try:
        yield
    finally:
        torch.set_rng_state(cpu_state)
        if backend:
            backend.set_rng_state(device_state, device)


def move_to(module: M, device: torch.device) -> M:
    """The module, moved to the device in the layout that is quickest there."""
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    return module.to(device, memory_format=layout)  # type: ignore[call-overload]


def describe(device: torch.device) -> str:
    """The device in words, for the record of a run."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu (threads: {torch.get_num_threads()})" if device.type == "cpu" else str(device)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, for the rest of this process.

    By default it returns each large tensor to the system, and a training step on a CPU
    then spends up to a quarter of its time faulting the same pages back in.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # From <malloc.h>.
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_max, 0)
