"""Match probabilities to labels in given proportions, by optimal transport."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

MATCHED_TOGETHER = 1000
"""More rows are matched in parts, as the time grows with the cube of their number."""


def matched_probabilities(p: Tensor, mix: Tensor) -> Tensor:
    """Each row's probability of the label that optimal transport gives it, at cost 1 - p."""
    parts, matched = -(-len(p) // MATCHED_TOGETHER), []
    for first in range(parts):
        rows = p[first::parts].numpy()
        levels = (np.arange(len(rows)) + 0.5) / len(rows)
        costs = rows[:, (mix.cumsum(0) / mix.sum()).numpy().searchsorted(levels)]
        matched.append(costs[linear_sum_assignment(costs, maximize=True)])
    return torch.from_numpy(np.concatenate(matched))
