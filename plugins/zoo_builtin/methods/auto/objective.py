"""What `auto` minimises, and how far it trusts a step. `docs/auto.md` gives the formulas."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.special import entr

from zoo_builtin.methods.auto.reference import UnitReference
from zoo_builtin.nn.losses import likelihood_ratio

WINDOW = 32
"""A step reads this many images: enough for a mean, and twice the steps of the usual batch."""


class Fit(NamedTuple):
    """How some images' units lie to the reference, in the source's standard deviations."""

    distance: Tensor
    """The mean of what the mix of classes cannot explain."""
    squares: Tensor
    """Each unit's squared gap."""
    surprise: Tensor
    """The squared gaps over what the mix and chance would give: about 1 on the source."""


def compare(units: Tensor, logits: Tensor, reference: UnitReference) -> Fit:
    """Hold the units' means and deviations against the source's."""
    units = (units - reference.mean) / reference.variance.sqrt()
    gaps = torch.stack([units.mean(0), (units.var(0) + 1e-3).sqrt() - 1])
    allowed = mix_change(logits.detach(), reference.mix) * reference.between / reference.variance
    squares, chance = gaps.detach().square(), 1 / min(len(units), WINDOW)
    return Fit(
        distance=(gaps.abs() - allowed.sqrt()).relu().sum(0).mean(),
        squares=squares.sum(0),
        surprise=(squares / (allowed + chance)).mean(1).max(),
    )


def mix_change(logits: Tensor, source_mix: Tensor) -> Tensor:
    """The squared distance of the predicted mix from the source's, without sampling noise.

    It is scaled so that, times a unit's variance between the classes, it is the square of how far
    that mix can be expected to move the unit's mean.
    """
    offsets, count = logits.softmax(1) - source_mix, len(logits)
    products = offsets.sum(0).square().sum() - offsets.square().sum()
    diversity = (1 - source_mix.square().sum()).clamp_min(1e-3)
    return products.clamp_min(0) / (count * (count - 1) * diversity)


def self_training_loss(logits: Tensor) -> Tensor:
    """Each image is to be surer of its answer, but the batch as a whole is to favour no class.

    The gradient of the mean logit is taken out, as that is what leads to one answer for all.
    """
    mean = logits.mean(0)
    return likelihood_ratio(logits - (mean - mean.detach())).mean()


def coverage(logits: Tensor) -> Tensor:
    """Up to 1, for WINDOW different answers. Images of one class count as a smaller batch."""
    return (effective_classes(answer_shares(logits)) / WINDOW).sqrt().clamp_max(1)


def mutual_information(p: Tensor) -> Tensor:
    """H(mean p) - mean H(p): high where predictions are both certain and diverse."""
    return entr(p.mean(0)).sum() - entr(p).sum(1).mean()


def answer_shares(logits: Tensor) -> Tensor:
    """Each class's share of the answers."""
    return one_hot(logits.argmax(1), logits.shape[1]).float().mean(0)


def effective_classes(shares: Tensor) -> Tensor:
    """So many classes of equal share would be as diverse."""
    return 1 / shares.square().sum()
