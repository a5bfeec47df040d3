"""A permutation test of whether two sets of points have the same mean."""

import torch
from torch import Tensor

PERMUTATIONS = 1999


def mean_difference(first: Tensor, second: Tensor) -> tuple[float, float]:
    """The p-value, and the difference's size beyond sampling noise, in variances per axis.

    The statistic is the squared length of the second set's sum, after the pooled points are
    centred and whitened. Whitening ignores which set a point is from, so the test stays exact.
    """
    pooled = torch.cat([second, first]).cpu().double()
    pooled = (pooled - pooled.mean(0)) / pooled.std(0).clamp_min(1e-6)
    values, vectors = torch.linalg.eigh(pooled.T.cov())
    points = (pooled @ vectors / (values + 1).sqrt()).float()
    generator = torch.Generator().manual_seed(0)
    draws = torch.rand(PERMUTATIONS, len(points), generator=generator).argsort(1) < len(second)
    null = (draws.float() @ points).square().sum(1)
    found = points[: len(second)].sum(0).square().sum()
    p_value = (1 + (null >= found).sum().item()) / (1 + PERMUTATIONS)
    noise = 1 / len(first) + 1 / len(second)
    return p_value, ((found / null.mean().clamp_min(1e-12) - 1) * noise).item()
