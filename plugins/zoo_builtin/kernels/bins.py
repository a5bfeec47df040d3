"""Softly binned histograms of many units at once."""

from torch import Tensor

from zoo_builtin.kernels import bins_reference
from zoo_builtin.kernels.backends import Backend, fastest

NARROWEST = 1e-6
"""The range given to a dead unit, which has none."""


def soft_counts(
    x: Tensor, low: Tensor, high: Tensor, tau: float = 0.01, *, backend: Backend | None = None
) -> Tensor:
    """(units, 10) soft counts of (samples, units) activations, given each unit's source range.

    The fused kernels have no backward pass, so the reference runs if `x` needs a gradient.
    """
    if x.dim() != 2 or not low.shape == high.shape == x.shape[1:]:
        raise ValueError("x must be (samples, units), and low and high (units,)")
    low, width = low.to(x).contiguous(), (high - low).to(x).clamp_min(NARROWEST)
    backend = backend or ("reference" if x.requires_grad else fastest(x))
    if backend == "reference" or x.numel() == 0:
        return bins_reference.counts(x, low, width, tau)
    if backend == "numba":
        from zoo_builtin.kernels import bins_numba

        return bins_numba.counts(x.detach().contiguous(), low, width, tau)
    from zoo_builtin.kernels import bins_triton

    return bins_triton.counts(x.detach().contiguous(), low, width, tau)
