"""Soft binning, as in Eastwood et al.'s bottom-up feature restoration (2022).

With u = (x - low) / width, a sample's membership of bin j is
softmax_j((j u - the sum of the edges below bin j) / tau).
"""

import torch
from torch import Tensor

BINS = 10
"""Eight across a unit's source range, and one beyond each end."""


def counts(x: Tensor, low: Tensor, width: Tensor, tau: float) -> Tensor:
    """Holds every sample's membership of every bin at once. Differentiable."""
    scaled = (x - low) / width
    edges = torch.linspace(0, 1, BINS - 1, dtype=x.dtype, device=x.device)
    slopes = torch.arange(1, BINS + 1, dtype=x.dtype, device=x.device)
    offsets = torch.nn.functional.pad(edges.cumsum(0), (1, 0))
    return ((scaled[..., None] * slopes - offsets) / tau).softmax(-1).sum(0)
