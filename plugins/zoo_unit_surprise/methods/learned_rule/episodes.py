"""Few-shot tasks that are simulated from the source: a new appearance, or withheld classes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from zoo import Labelled, Logits, Model, Source
from zoo_unit_surprise.methods.learned_rule.descent import Examples, Support
from zoo_unit_surprise.methods.simulated_shifts import draw_shift

SHOTS = (2, 5)
"""An episode has one of these numbers of images for each class."""
MOST_SUPPORT_IMAGES = 512
QUERY_IMAGES = 256
WITHHELD_CLASSES = 5


@dataclass(frozen=True)
class Episode:
    """A support set from the training images, and a query set from the validation images."""

    support: Support
    query: Examples


def appearance_episode(model: Model, source: Source) -> Episode:
    """All the source's classes, under one simulated shift."""
    alter = draw_shift()
    support, query = _draw(source, source.train.labels["class"].unique())
    return _episode(model, *((alter(own.batch.images), own.labels) for own in (support, query)))


def withheld_episode(model: Model, source: Source) -> Episode | None:
    """A few classes lose their outputs, and must be learned on others. None if there are too few.

    Those others are the outputs that the source never trained, as far as the model has any.
    """
    trained = source.train.labels["class"].unique()
    usable = _shuffled(trained[torch.isin(trained, source.validation.labels["class"])])
    outputs = _shuffled(torch.arange(len(model.classes["class"]), device=trained.device))
    withheld = usable[: min(WITHHELD_CLASSES, len(outputs) // 2)]
    if len(withheld) == 0:
        return None
    is_trained, is_withheld = torch.isin(outputs, trained), torch.isin(outputs, withheld)
    free = torch.cat([outputs[~is_trained], outputs[is_trained & ~is_withheld]])
    moved_to = torch.zeros_like(outputs).index_copy(0, withheld, free[: len(withheld)])
    # The model has learned these classes' features. Upside down they are new to it, as a real new
    # class would be, and yet their edges and colours stay the source's.
    axes = [2, 3] if torch.rand(()) < 0.5 else []
    support, query = (
        (own.batch.images.flip(axes), own.labels | {"class": moved_to[own.labels["class"]]})
        for own in _draw(source, withheld)
    )

    def classify(images: Tensor) -> Logits:
        logits = model(images)
        return logits | {"class": logits["class"].index_fill(1, withheld, -1e4)}

    return _episode(classify, support, query)


def _episode(classify: Callable[[Tensor], Logits], support: Examples, query: Examples) -> Episode:
    images, labels = support

    def read(positions: Tensor) -> Examples:
        return images[positions], {head: column[positions] for head, column in labels.items()}

    return Episode(Support(classify, read, len(images)), query)


def _draw(source: Source, classes: Tensor) -> tuple[Labelled, Labelled]:
    """Support and query images of these classes."""
    shots, labels = SHOTS[int(torch.randint(len(SHOTS), ()))], source.train.labels["class"]
    chosen = _shuffled(classes)[: MOST_SUPPORT_IMAGES // shots]
    support = torch.cat([_some(labels == label, shots) for label in chosen])
    query = _some(torch.isin(source.validation.labels["class"], classes), QUERY_IMAGES)
    return source.train[support.cpu().numpy()], source.validation[query.cpu().numpy()]


def _some(mask: Tensor, count: int) -> Tensor:
    return _shuffled(mask.nonzero()[:, 0])[:count]


def _shuffled(values: Tensor) -> Tensor:
    return values[torch.randperm(len(values), device=values.device)]
