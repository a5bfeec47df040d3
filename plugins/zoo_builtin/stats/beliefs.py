"""What each image probably shows: the mix of classes first, and then the class given that mix.

Answers that favour some classes may show another mix, or a bias that a shift gave the logits. The
features' offset tells which: no mix of classes can cause one. `docs/evaluate.md` has the formulas.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

ROUNDS = 5
"""Of expectation-maximisation. Stopping early keeps a small target's mix from overfitting."""
MIX_ALARM = 0.01
"""The chance that an unchanged mix is called changed."""
LEAST_MIX_CHANGE = 0.05
"""In total variation, beyond what chance gives."""
SIMULATIONS = 300


def infer(
    logits: Tensor,
    temperature: float,
    usual_mix: Tensor,
    blame: float,
    bias_given: Callable[[Tensor], Tensor],
) -> Tensor:
    """(N, classes) beliefs, by EM for the mix (Saerens et al., 2002) on logits that may be biased.

    `bias_given` maps a mix to the part of the mean logits that it leaves unexplained. The share
    `blame` of that is taken for a bias, and the mix is held that far towards the usual one.
    """
    counts = others = expected = len(logits) * usual_mix
    for _ in range(ROUNDS):
        bias = blame * bias_given(counts / len(logits))
        prior = ((others + 1) / (expected + 1)).log()  # As if each class had one more image.
        beliefs = ((logits - bias) / temperature + prior).softmax(1)
        counts = beliefs.sum(0).lerp(expected, blame)
        # Among many classes, an image that counted for its own mix would confirm its own answer.
        others = counts - (1 - blame) * beliefs
    return beliefs


def chances(beliefs: Tensor, answers: Tensor) -> Tensor:
    """For each image, that its answer is right."""
    return beliefs.gather(1, answers[:, None])[:, 0]


def recalls(beliefs: Tensor, answers: Tensor) -> Tensor:
    """For each class, the expected share of its images that these answers get right."""
    found = torch.zeros(beliefs.shape[1]).index_add_(0, answers, chances(beliefs, answers))
    return found / beliefs.sum(0).clamp_min(1e-9)


def with_mean(chances: Tensor, mean: float) -> Tensor:
    """The chances, with their log-odds shifted until they have this mean."""
    odds, mean = chances.logit(1e-4), min(max(mean, 1e-3), 1 - 1e-3)
    return (odds + brentq(lambda by: (odds + by).sigmoid().mean().item() - mean, -30, 30)).sigmoid()


class UsualMix:
    """How far N answers lie from the reference's by chance alone, in total variation.

    That is simulated, as a table of 1,000 classes is mostly empty.
    """

    def __init__(self, counts: Tensor, images: int) -> None:
        rng, weights = np.random.default_rng(0), counts.numpy() + 0.5
        self._shares = weights / weights.sum()
        drawn = rng.multinomial(images, rng.dirichlet(weights, SIMULATIONS))
        self._by_chance = np.abs(drawn / images - self._shares).sum(1) / 2

    def excess(self, answers: Tensor) -> float:
        """Their distance less that which chance gives, from 0 to 1."""
        return max(self._distance(answers) - float(self._by_chance.mean()), 0)

    def differs(self, answers: Tensor, excuse: float) -> bool:
        """Whether chance cannot explain it, nor a bias that moves the share `excuse` of answers."""
        is_real = self._distance(answers) > np.quantile(self._by_chance, 1 - MIX_ALARM)
        least = LEAST_MIX_CHANGE + excuse * (1 - self._by_chance.mean())
        return bool(is_real and self.excess(answers) > least)

    def _distance(self, answers: Tensor) -> float:
        shares = answers.bincount(minlength=len(self._shares)).numpy() / len(answers)
        return float(np.abs(shares - self._shares).sum() / 2)
