"""What the order of a stream says of its classes, if they come in runs.

Each image repeats the class of the one before with some probability, and is otherwise drawn from
the mix. That is a hidden Markov model, whose one parameter is fitted to the stream by likelihood.
"""

import numpy as np
import torch
from torch import Tensor

STICKINESS = 1 - 0.5 ** (np.arange(1, 15) / 2)
"""The probabilities that are tried: runs of 1.4 to 128 images."""
LEAST_EVIDENCE = np.log(1000)
"""In a random order a likelihood ratio reaches 1,000 once in 1,000 times at most."""


def given_runs(beliefs: Tensor) -> tuple[Tensor, float]:
    """(N, classes) beliefs given the neighbours too, and that probability. It is 0 with no runs."""
    each = beliefs.double().numpy() + 1e-12
    mix = each.mean(0)
    likelihoods = each / mix
    evidence = [_forecasts(likelihoods, mix, own)[1] for own in STICKINESS]
    if max(evidence) < LEAST_EVIDENCE:
        return beliefs, 0.0
    stickiness = float(STICKINESS[np.argmax(evidence)])
    # The chain is reversible, so the later images forecast as the earlier ones do.
    earlier, later = (_forecasts(likelihoods[::step], mix, stickiness)[0] for step in (1, -1))
    found = earlier * likelihoods * later[::-1] / mix
    return torch.from_numpy(found / found.sum(1, keepdims=True)).to(beliefs), stickiness


def _forecasts(
    likelihoods: np.ndarray, mix: np.ndarray, stickiness: float
) -> tuple[np.ndarray, float]:
    """Each image's class by those before it, and the log likelihood ratio to a random order."""
    forecasts, forecast, evidence = np.empty_like(likelihoods), mix, 0.0
    for place, likelihood in enumerate(likelihoods):
        forecasts[place], joint = forecast, forecast * likelihood
        evidence += np.log(total := joint.sum())
        forecast = stickiness * joint / total + (1 - stickiness) * mix
    return forecasts, float(evidence)
