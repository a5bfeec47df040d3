"""Find by trial which steps serve each simulated episode, for the rule to learn from.

The gradient of the query loss is no substitute. Its first-order form ignores that the other units
make up for one that moves less, and so it heaps ever larger steps on a few units.
"""

from collections.abc import Callable, Mapping
from functools import partial
from math import inf

import numpy as np
import torch
from torch import Tensor

from zoo import Model, Source
from zoo_builtin.methods.few_shot.base import loss_of
from zoo_builtin.monitors.surprise_map import SurpriseMap
from zoo_builtin.nn.units import Units, units_of
from zoo_unit_surprise.methods.learned_rule.descent import Support
from zoo_unit_surprise.methods.learned_rule.episodes import (
    Episode,
    appearance_episode,
    withheld_episode,
)
from zoo_unit_surprise.methods.learned_rule.inputs import describe_units, gradient_sizes

BANDS = 5
"""The first and the last layer are tried alone, and those between in groups, this many in all."""
FIRST_STEP = 0.1
"""The bands compete at this step."""
OTHER_STEPS = ((0.3, 0.9), (0.03, 0.01))
"""The winner's step then rises, or else falls, for as long as that lowers the query loss."""
TOLERANCE = 0.03
"""Query losses that differ by less than this count as a tie."""
TEMPERATURES = [2 ** (k / 2) for k in range(-4, 13)]
EXAMPLES = 1000
"""How many units each episode gives the rule as examples."""

Steps = Mapping[str, Tensor]
"""For each layer that moves, its units' steps."""
Fit = Callable[[Units, Steps, Support], None]


def collect_examples(
    model: Model, source: Source, monitor: SurpriseMap, fit: Fit, episodes: int
) -> tuple[Tensor, Tensor]:
    """Units' inputs and their best steps. Every third episode withholds classes."""
    units, inputs, steps = units_of(model), [], []
    for number in range(episodes):
        withheld = withheld_episode(model, source) if number % 3 == 1 else None
        episode = withheld or appearance_episode(model, source)
        described = describe_units(units, episode.support, monitor)
        gradients = {name: gradient_sizes(own) for name, own in described.items()}
        best = _search(gradients, partial(_query_loss, units, episode, fit))
        for name, sizes in gradients.items():
            # Half of a layer's examples are drawn by their gradient, as those units matter most.
            drawn = (sizes / sizes.mean() + 1).multinomial(EXAMPLES // len(units) + 1, True)
            inputs.append(described[name][drawn])
            steps.append(best.get(name, torch.zeros_like(sizes))[drawn])
    return torch.cat(inputs), torch.cat(steps)


def _search(gradients: Mapping[str, Tensor], loss_after: Callable[[Steps], float]) -> Steps:
    """The best band of layers; then its step; then whether its quieter units need move at all."""

    def even(band: list[str], step: float) -> Steps:
        return {name: torch.full_like(gradients[name], step) for name in band}

    bands = _bands(list(gradients))
    losses = [loss_after(even(band, FIRST_STEP)) for band in bands]
    # Near ties go to the earliest band, or chance would scatter the examples among them.
    first = next(place for place, loss in enumerate(losses) if loss <= min(losses) + TOLERANCE)
    band, lowest, step = bands[first], losses[first], FIRST_STEP
    for ladder in OTHER_STEPS:
        for other in ladder if step == FIRST_STEP else ():
            if (loss := loss_after(even(band, other))) >= lowest - TOLERANCE / 2:
                break
            lowest, step = loss, other
    loudest = {
        name: step * (gradients[name] >= gradients[name].square().mean().sqrt()) for name in band
    }
    return loudest if loss_after(loudest) < lowest + TOLERANCE else even(band, step)


def _bands(layers: list[str]) -> list[list[str]]:
    between = [group.tolist() for group in np.array_split(layers[1:-1], BANDS - 2)]
    return [band for band in (layers[:1], *between, layers[1:][-1:]) if band]


def _query_loss(units: Units, episode: Episode, fit: Fit, steps: Steps) -> float:
    """The query loss after a fit with these steps. The model is then put back as it was.

    The loss is taken at its best temperature, so that mere caution or confidence gains nothing.
    """
    kept = {p: p.clone() for name in steps for p in units[name].parameters()}
    fit(units, steps, episode.support)
    images, labels = episode.query
    logits = episode.support.classify(images)
    scaled = ({head: z / temperature for head, z in logits.items()} for temperature in TEMPERATURES)
    loss = torch.stack([loss_of(own, labels) for own in scaled]).min()
    for parameter, was in kept.items():
        parameter.copy_(was)
    return loss.nan_to_num(inf).item()
