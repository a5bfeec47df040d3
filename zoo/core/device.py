"""Choose the device that a run computes on."""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from zoo.core.errors import ZooError
from zoo.core.progress import note_once

M = TypeVar("M", bound=torch.nn.Module)


def find_device(name: str | None = None) -> torch.device:
    """The named device, or else the best one that works: CUDA, then MPS, then the CPU."""
    wanted = (name or "auto").strip().lower()
    if wanted == "cpu":
        return torch.device("cpu")  # Without a question to CUDA, which may be broken.
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    others = ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if wanted == "auto":
        problems = []
        for gpu in gpus:
            if (problem := _cuda_problem(gpu)) is None:
                return torch.device(gpu)
            problems.append(problem)
        if problems:
            note_once(f"The GPU cannot be used, so zoo runs on {others[0]}: {problems[0]}")
        return torch.device(others[0])
    wanted = "cuda:0" if wanted == "cuda" else wanted
    if wanted not in (present := gpus + others):
        raise ZooError(f"This machine has no device '{name}'. Choose from: {', '.join(present)}.")
    if wanted in gpus and (problem := _cuda_problem(None)):
        raise ZooError(f"{wanted} cannot be used: {problem} Mend that, or give --device cpu.")
    return torch.device(wanted)


def _cuda_problem(gpu: str | None) -> str | None:
    """Why CUDA does not start or, if a GPU is named, does not run a kernel there.

    `device_count` asks the driver's management library, which also counts GPUs that this build
    of torch cannot use. Running a kernel holds memory on the GPU until the process ends.
    """
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            if not torch.cuda.is_available():
                raise RuntimeError(said[0].message if said else "CUDA does not start")
            if gpu:
                torch.ones(1, device=gpu).add(1).item()
        except RuntimeError as error:
            return f"{str(error).splitlines()[0].rstrip('.')}."
    return None


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Make the block reproducible on the CPU and this device, then restore the caller's state.

    The caller's `no_grad`, `inference_mode` and autocast do not reach into the block.
    No other device is touched: `torch.random.fork_rng()` would start every GPU.
    """
    cudnn, backend = torch.backends.cudnn, {"cuda": torch.cuda, "mps": torch.mps}.get(device.type)
    cpu_state, cudnn_flags = torch.get_rng_state(), (cudnn.benchmark, cudnn.deterministic)
    torch.default_generator.manual_seed(seed)
    if backend:
        device_state = backend.get_rng_state(device)
        backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        cudnn.benchmark, cudnn.deterministic = False, True
    try:
        with full_precision(device):
            yield
    finally:
        torch.set_rng_state(cpu_state)
        if backend:
            backend.set_rng_state(device_state, device)
            cudnn.benchmark, cudnn.deterministic = cudnn_flags


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Keep the caller's autocast, `no_grad` and `inference_mode` out of the block."""
    # Autocast keeps its casts of weights until the outermost block ends, even a disabled one. With
    # that cache, a backbone would never see the steps that a method takes in this block.
    kind = device.type if device.type in ("cuda", "mps") else "cpu"
    no_autocast = torch.autocast(kind, enabled=False, cache_enabled=False)
    with torch.inference_mode(False), torch.enable_grad(), no_autocast:
        yield


def move_to(module: M, device: torch.device) -> M:
    """The module, moved to the device in the layout that is quickest there, if it can take that."""
    if device.type == "mps" or not getattr(module, "channels_last", True):
        return module.to(device)
    return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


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


def release_freed_memory() -> None:
    """Have glibc return what is free now. Otherwise each thread keeps the most it ever needed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
