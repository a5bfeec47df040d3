"""Features that stand in for images of classes that have few labels or none."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

DIRECTIONS = 256
"""The variation within the classes is kept along this many principal directions."""
STAND_INS = 2000
FEWEST_A_CLASS = 4
WIDENING = 1.4
"""Real features stray further than normal draws, and new images further than training ones."""


def describe_classes(x: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
    """Each class's mean input to the last layer, and the variation that all classes share."""
    counts = labels.bincount(minlength=classes)
    means = x.new_zeros(classes, x.shape[1]).index_add_(0, labels, x) / counts.clamp_min(1)[:, None]
    residuals = (x - means[labels]).double().cpu()
    freedom = max(len(x) - int(counts.count_nonzero()), 1)
    values, vectors = torch.linalg.eigh(residuals.T @ residuals / freedom)
    spread = (vectors * values.clamp_min(0).sqrt()).T[-DIRECTIONS:].to(x)
    return {"classes/counts": counts, "classes/means": means, "classes/spread": spread}


def like_the_source(stored: Mapping[str, Tensor], classes: Tensor) -> tuple[Tensor, Tensor]:
    """Normal draws around the stored means of these classes, and the class of each."""
    counts = stored["classes/counts"]
    labels = _each_often(classes[torch.isin(classes, counts.nonzero())])
    spread = WIDENING * stored["classes/spread"]
    noise = torch.randn(len(labels), len(spread)).to(spread) @ spread
    return stored["classes/means"][labels] + noise, labels


def held_out(stored: Mapping[str, Tensor], classes: Tensor) -> tuple[Tensor, Tensor]:
    """The features of real source images of these classes, and the class of each."""
    is_wanted = torch.isin(stored["guard/labels"], classes)
    return stored["guard/inputs"][is_wanted], stored["guard/labels"][is_wanted]


def like_the_target(layer: nn.Linear, x: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Some of `x`, each mirrored in the boundary between its answer and one of these classes.

    That swaps the two logits, and keeps all that the layer ignores, such as the target's look.
    """
    labels = _each_often(classes if len(x) else classes[:0])
    x = x[torch.randint(max(len(x), 1), (len(labels),))]
    logits = layer(x)
    best, answers = logits.max(1)
    normal = layer.weight[labels] - layer.weight[answers]
    gap = best - logits.gather(1, labels[:, None])[:, 0]
    return x + (2 * gap / normal.square().sum(1).clamp_min(1e-12))[:, None] * normal, labels


def _each_often(classes: Tensor) -> Tensor:
    return classes.repeat(max(STAND_INS // max(len(classes), 10), FEWEST_A_CLASS))
