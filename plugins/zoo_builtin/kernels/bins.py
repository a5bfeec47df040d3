"""Softly binned histograms of many units at once."""

from importlib import import_module

from torch import Tensor

from zoo_builtin.kernels.backends import Backend, at_least_float32, dispatch

MIN_WIDTH = 1e-6
"""The range given to a dead unit, whose own range is zero."""


def soft_counts(
    x: Tensor, low: Tensor, high: Tensor, tau: float = 0.01, *, backend: Backend | None = None
) -> Tensor:
    """(units, 10) soft counts of (samples, units) activations, given each unit's source range.

    Half precision is widened to float32, since bfloat16 cannot count beyond 256. The fused
    kernels have no backward pass, so the reference runs if `x` needs a gradient.
    """
    if x.dim() != 2 or not low.shape == high.shape == x.shape[1:]:
        raise ValueError("x must be (samples, units), and low and high (units,)")
    x = at_least_float32(x)
    low = low.to(x).contiguous()
    width = (high.to(x) - low).clamp_min(MIN_WIDTH)
    if x.numel() == 0 or (x.requires_grad and backend is None):
        backend = "reference"

    def count(backend: Backend) -> Tensor:
        kernels = import_module(f"zoo_builtin.kernels.bins_{backend}")
        samples = x if backend == "reference" else x.detach().contiguous()
        return kernels.counts(samples, low, width, tau)

    return dispatch(count, x, backend)
