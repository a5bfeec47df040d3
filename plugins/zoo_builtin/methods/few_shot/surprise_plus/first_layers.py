"""Train the first layers until changed images give the later ones what the source gave them."""

from collections.abc import Mapping
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from zoo import Labelled, Model
from zoo_builtin.methods.few_shot.surprise_plus.source import flat, stage_outputs

BATCH, REPLAYED = 37, 5
"""The support images and the source images in a step."""
RATES = (0.2, 0.03)
"""Adam's rate in the first layer and the second, as shares of their weights' typical size."""
SHALLOW = 8
WEIGHTS = (2.0, 1.0)
"""Of the distance from the class's mean, in the last stage but one and in the last."""
MOMENTS = 3.0
"""The weight of the distance from the source's moments, for images of new classes."""


def _layers(model: Model) -> list[nn.Conv2d | nn.Linear]:
    return [part for part in model.body.modules() if isinstance(part, nn.Conv2d | nn.Linear)]


def is_deep(model: Model) -> bool:
    """Whether so many layers follow the first that large steps there wreck the network."""
    return len(_layers(model)) > SHALLOW


def repair_first_layers(
    model: Model,
    support: Labelled,
    known: Tensor,
    stored: Mapping[str, Tensor],
    steps: int,
    *,
    restoration: bool,
    replay: bool,
) -> None:
    """Fit in place. `known` says which classes the source had."""
    rates = [rate / 10 for rate in RATES] if is_deep(model) else RATES
    groups = [
        {"params": layer.requires_grad_().parameters(), "lr": rate * layer.weight.std().item()}
        for layer, rate in zip(_layers(model), rates, strict=False)
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.8, 0.99))
    decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: min(1, 2 * (1 - t / steps)))
    size = min(BATCH, len(support))
    order = torch.cat(
        [torch.randperm(len(support)) for _ in range(ceil(steps * size / len(support)))]
    )
    for positions in order.split(size)[:steps]:
        part = support[positions.numpy()]
        again = torch.randint(len(stored["replay"]), (REPLAYED * replay,))
        images = torch.cat([part.batch.images, stored["replay"][again] / 255])
        labels = {
            h: torch.cat([own, stored[f"labels/{h}"][again]]) for h, own in part.labels.items()
        }
        outputs, old = stage_outputs(model, images), known[labels["class"]]
        losses = [
            (cross_entropy(logits, labels[head], reduction="none") * old).mean()
            for head, logits in model.classify(outputs[-1]).items()
        ]
        if restoration:
            losses += _departures(outputs, labels["class"], old, stored)
        torch.autograd.backward(losses)
        optimizer.step()
        optimizer.zero_grad()
        decay.step()
    model.requires_grad_(False)


def _departures(
    outputs: list[Tensor], labels: Tensor, old: Tensor, stored: Mapping[str, Tensor]
) -> list[Tensor]:
    """Images of old classes should give their class's mean; those of new ones, the moments."""
    losses = []
    for stage, weight in zip(reversed(range(len(outputs))), reversed(WEIGHTS), strict=False):
        distances = (flat(outputs[stage]) - stored[f"means/{stage}"][labels]).square().mean(1)
        losses.append(weight * (distances * old).mean() / stored[f"variance/{stage}"])
    if (new := (~old).sum()) > 1:
        for stage, x in list(enumerate(outputs))[: max(len(outputs) - 1, 1)]:
            rows, (mean, square) = flat(x[~old]), stored[f"maps/{stage}"]
            variance = (square - mean.square()).clamp_min(0) + 1e-6
            spread = ((rows - rows.mean(0)).square().mean(0) + 1e-6).sqrt()
            distance = (rows.mean(0) - mean).square() + (spread - variance.sqrt()).square()
            losses.append(MOMENTS * distance.mean() / variance.mean() * new / len(old))
    return losses
