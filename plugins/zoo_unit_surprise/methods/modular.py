"""Train a network so that a shift surprises few of its units, then adapt it by `surprise`.

This is the first proposal in section 4 of *Unit-level surprise in neural networks*. Each batch is
met as it is and under a simulated shift. The loss is the cross-entropy of both, plus `weight`
times a smooth count of the units that the shift surprised.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from zoo import Model, Training
from zoo_builtin.kernels.bins_reference import BINS
from zoo_builtin.methods.few_shot.base import loss_of
from zoo_builtin.nn.units import UnitLayer, units_of, watching
from zoo_builtin.stats.histograms import surprise
from zoo_unit_surprise.methods.simulated_shifts import draw_shift
from zoo_unit_surprise.methods.surprise import Surprise

MOST_SAMPLES = 256
"""A unit's histograms take this many positions of a batch's feature maps, drawn at random."""
RANGE = 3
"""Their eight inner bins span this many deviations on each side of the unshifted mean."""
SOFTNESS = 0.18
"""The width of their edges, in deviations."""
PRIOR_COUNT = 0.1
"""Added to each bin. An empty one would make the gradient explode."""
ALPHA = 0.01
"""The surprise at which a unit counts as half surprised: the paper's threshold."""
LEAST_FIRING = 0.02
"""A unit that is positive on a smaller share of the unshifted samples begins to count as dead."""


def _soft_histograms(scores: Tensor) -> Tensor:
    """(units, bins) probabilities of (samples, units) standard scores.

    Each edge is a sigmoid. That is close to `soft_counts`, and far quicker to differentiate.
    """
    edges = torch.linspace(-RANGE, RANGE, BINS - 1, device=scores.device).view(-1, 1, 1)
    below = (edges / SOFTNESS - scores / SOFTNESS).sigmoid().sum(1).T
    none = below.new_zeros(len(below), 1)
    counts = below.diff(prepend=none, append=none + len(scores)) + PRIOR_COUNT
    return counts / counts.sum(1, keepdim=True)


def surprised_or_dead(clean: Tensor, shifted: Tensor, *, can_die: bool) -> Tensor:
    """How far each unit counts as surprised, from 0 to 1, given its (samples, units) activations.

    With s its surprise, that is s / (s + alpha). A unit has two cheap ways to avoid surprise, and
    both are closed. Shrinking does not help, as its bins shrink with it. And if it stops firing,
    it counts as surprised.
    """
    variance, mean = torch.var_mean(clean, dim=0, correction=0)
    deviation = (variance + 1e-12).sqrt()
    source, target = (_soft_histograms((x - mean) / deviation) for x in (clean, shifted))
    own = surprise(source, target, "kl", decimal=True).clamp_min(0)
    calm = ALPHA / (own + ALPHA)
    if can_die:
        firing = (4 * clean / deviation).sigmoid().mean(0)
        calm = calm * (firing / LEAST_FIRING).clamp_max(1)
    return 1 - calm


class ModularTraining(Training):
    """Trains on simulated shifts, and on the share of units that they surprise."""

    title = "modular"

    weight: float

    def parameter_groups(self, model: Model) -> list[dict[str, Any]]:
        # The outputs of unseen classes have tiny gradients. With its usual epsilon, Adam would
        # push them far down all the same, and a few shots could not bring them back.
        return [
            {"params": list(model.body.parameters()), "lr": self.lr},
            {"params": list(model.heads.parameters()), "lr": self.lr, "eps": 1e-2},
        ]

    def loss(self, model: Model, x: Tensor, labels: dict[str, Tensor]) -> Tensor:
        # Surprise is that of the model as it is used: no dropout, and the stored batch statistics.
        units, counts = units_of(model.eval()), []

        def count(name: str, output: Tensor) -> None:
            counts.append(_count_in(units[name], output))

        with watching(units if self.weight else {}, count, activated=False, detached=False):
            logits = model(torch.cat([x, draw_shift()(x)]))
        loss = loss_of(logits, {head: column.repeat(2) for head, column in labels.items()})
        return loss + self.weight * torch.cat(counts).mean() if counts else loss


def _count_in(layer: UnitLayer, output: Tensor) -> Tensor:
    """The second half of the output is the first, shifted. Both give the same positions."""
    halves = layer.samples(output).unflatten(0, (2, -1))
    kept = torch.randperm(halves.shape[1], device=output.device)[:MOST_SAMPLES]
    clean, shifted = halves[:, kept]
    return surprised_or_dead(clean, shifted, can_die=layer.activation is not None)


class Modular(Surprise):
    """Train for few surprised units under simulated shifts, then adapt as `surprise` does."""

    calibration_options = Surprise.calibration_options

    weight: NonNegativeFloat = 6
    """Of the share of surprised units in the loss. 0 is the control: the shifts only augment."""
    training_epochs: PositiveInt = 6
    """Epochs on simulated shifts, after the source training."""
    training_lr: PositiveFloat = 2e-3
    """Their peak learning rate, for AdamW."""

    def for_smoke(self) -> Self:
        return replace(super().for_smoke(), training_epochs=1)

    def training(self, source: Training) -> Sequence[Training]:
        own = source.then(
            ModularTraining,
            weight=self.weight,
            epochs=self.training_epochs,
            lr=self.training_lr,
            optimizer="adamw",
            batch_size=32,
            frozen=False,
            order=None,
            compile=False,
        )
        return [source, own]

    def _dead_share(self) -> float:
        """That of the units with an activation function which no source image makes positive."""
        highest = [self.expected.high[name] for name, own in self.units.items() if own.activation]
        return (torch.cat(highest) <= 0).float().mean().item() if highest else 0.0

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"dead_share": np.array(self._dead_share())}

    def explain(self) -> str:
        return f"{self._dead_share():.1%} of the units are dead."
