"""Train the first layers until changed images give the later ones what the source gave them."""

from math import ceil

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from zoo import Labelled, Model, has_gradients
from zoo_builtin.stats.source_summary import SourceSummary, as_rows, stage_outputs

SUPPORT_BATCH = 37
"""The support images in a step."""
REPLAY_BATCH = 5
"""The source images in a step."""
RATES = (0.2, 0.03)
"""Adam's rate in the first layer and the second, as shares of their weights' deviation."""
MOST_SHALLOW_LAYERS = 8
CLASS_MEAN_WEIGHTS = (2.0, 1.0)
"""Of the distance from the class's mean, in the last stage but one and in the last."""
MOMENT_WEIGHT = 3.0
"""Of the distance from the source's moments, for images of new classes."""


def _layers(model: Model) -> list[nn.Conv2d | nn.Linear]:
    return [part for part in model.body.modules() if isinstance(part, nn.Conv2d | nn.Linear)]


def is_deep(model: Model) -> bool:
    """Whether so many layers follow the first that large steps there wreck the network."""
    return len(_layers(model)) > MOST_SHALLOW_LAYERS


def can_repair(model: Model) -> bool:
    """Whether it has first layers, and gradients reach them."""
    first = nn.ModuleList(_layers(model)[: len(RATES)])
    return bool(first) and has_gradients(model, first.parameters())


def repair_first_layers(
    model: Model,
    support: Labelled,
    known: Tensor,
    source: SourceSummary,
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
    size = min(SUPPORT_BATCH, len(support))
    order = torch.cat(
        [torch.randperm(len(support)) for _ in range(ceil(steps * size / len(support)))]
    )
    for positions in order.split(size)[:steps]:
        part = support[positions.numpy()]
        replayed = torch.randint(len(source.replay), (REPLAY_BATCH if replay else 0,))
        images = torch.cat([part.batch.images, source.replay[replayed] / 255])
        labels = {h: torch.cat([own, source.labels[h][replayed]]) for h, own in part.labels.items()}
        outputs, old = stage_outputs(model, images), known[labels["class"]]
        losses = [
            (cross_entropy(logits, labels[head], reduction="none") * old).mean()
            for head, logits in model.classify(outputs[-1]).items()
        ]
        if restoration:
            losses += _restoration_losses(outputs, labels["class"], old, source)
        torch.autograd.backward(losses)
        optimizer.step()
        optimizer.zero_grad()
        decay.step()
    model.requires_grad_(False)


def _restoration_losses(
    outputs: list[Tensor], labels: Tensor, old: Tensor, source: SourceSummary
) -> list[Tensor]:
    """Squared distances from the source's activations, in units of the source's variance.

    In the late stages, an image of an old class should give its class's mean. A new class has
    none, so such images together should give the earlier stages the source's mean and deviation.
    """
    losses = []
    for stage, weight in zip(
        reversed(range(len(outputs))), reversed(CLASS_MEAN_WEIGHTS), strict=False
    ):
        distances = (
            (as_rows(outputs[stage]) - source.class_means[str(stage)][labels]).square().mean(1)
        )
        losses.append(weight * (distances * old).mean() / source.variances[str(stage)])
    if (new := (~old).sum()) > 1:
        for stage, x in list(enumerate(outputs))[: max(len(outputs) - 1, 1)]:
            rows, (mean, square) = as_rows(x[~old]), source.stage_moments[str(stage)]
            variance = (square - mean.square()).clamp_min(0) + 1e-6
            spread = ((rows - rows.mean(0)).square().mean(0) + 1e-6).sqrt()
            distance = (rows.mean(0) - mean).square() + (spread - variance.sqrt()).square()
            losses.append(MOMENT_WEIGHT * distance.mean() / variance.mean() * new / len(old))
    return losses
