"""Choose which implementation of an operation runs."""

from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor

Backend = Literal["reference", "numba", "triton"]


def fastest(x: Tensor) -> Backend:
    """The fused kernel for this tensor's device and type, where there is one."""
    if x.is_cpu and x.dtype in (torch.float32, torch.float64):
        return "numba"
    if x.is_cuda and x.dtype == torch.float32 and find_spec("triton"):
        return "triton"
    return "reference"
