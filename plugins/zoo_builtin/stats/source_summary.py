"""What `surprise_plus` keeps of the source. It is read in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isqrt
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from zoo import Labelled, Model, Source
from zoo_builtin.nn.moments import class_moments, correctable_layers
from zoo_builtin.nn.portable import average_pool
from zoo_builtin.stats.image_statistics import ImageStatistics
from zoo_builtin.stats.stored import flattened, group_of

REPLAY_PIXELS = 2**20
"""The images that are kept for replay have about this many pixels together."""
LARGEST_MAP = 2**14
"""A stage's output is pooled to about this many values for each image."""
LATE_STAGES = 2
"""Class means are kept for this many stages, counting from the last."""


@dataclass(frozen=True)
class SourceSummary:
    """Of a sample of the training images that is balanced over the classes."""

    statistics: ImageStatistics
    moments: dict[str, Tensor]
    """By layer, as `class_moments` gives them."""
    stage_moments: dict[str, Tensor]
    """By stage number, the (2, values) means of its output and of that output's square."""
    class_means: dict[str, Tensor]
    """By the number of a late stage, its (classes, values) mean output."""
    variances: dict[str, Tensor]
    """Likewise, its output's variance over the images, averaged over the values."""
    features: Tensor
    labels: dict[str, Tensor]
    """By head, for each row of `features`."""
    replay: Tensor
    """The first of the images, as uint8."""
    accuracy: dict[str, Tensor]
    """By head, on the validation images."""

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """From what `summarise` returned."""
        names = ("moments", "stage_moments", "class_means", "variances", "labels", "accuracy")
        return cls(
            statistics=ImageStatistics.restore(stored),
            features=stored["features"],
            replay=stored["replay"],
            **{name: group_of(stored, name) for name in names},
        )


def summarise(model: Model, source: Source, images: int) -> dict[str, Tensor]:
    """A `SourceSummary` of about this many images, as tensors for a calibration."""
    sample, classes = balanced(source.train, images), len(model.classes["class"])
    stage_sums: dict[str, Tensor] = {}
    class_sums: dict[str, Tensor] = {}
    squares: dict[str, Tensor] = {}
    features = []

    def run(part: Labelled) -> None:
        members = one_hot(part.labels["class"], classes).float()
        outputs = stage_outputs(model, part.batch.images)
        for stage, rows in enumerate(map(as_rows, outputs)):
            key = str(stage)
            stage_sums[key] = stage_sums.get(key, 0) + torch.stack(
                [rows.sum(0), rows.square().sum(0)]
            )
            if stage >= len(outputs) - LATE_STAGES:
                class_sums[key] = class_sums.get(key, 0) + members.T @ rows
                squares[key] = squares.get(key, 0) + (rows - rows.mean(0)).square().mean(1).sum()
        features.append(outputs[-1])

    moments = class_moments(model, sample, run, correctable_layers(model))
    sizes = sample.labels["class"].bincount(minlength=classes).clamp_min(1)[:, None]
    replayed = sample.batch[: min(max(REPLAY_PIXELS // model.size**2, 32), 256)].images
    return {
        "features": torch.cat(features),
        "replay": (replayed * 255).round().byte(),
        **ImageStatistics.of(sample).stored(),
        **flattened(
            moments=moments,
            stage_moments={key: total / len(sample) for key, total in stage_sums.items()},
            class_means={key: total / sizes for key, total in class_sums.items()},
            variances={key: total / len(sample) for key, total in squares.items()},
            labels=sample.labels,
            accuracy=source_model_accuracy(source.validation),
        ),
    }


def source_model_accuracy(images: Labelled) -> dict[str, Tensor]:
    """For each head."""
    logits = images.batch.logits
    return {h: (logits[h].argmax(1) == own).float().mean() for h, own in images.labels.items()}


def stage_outputs(model: Model, images: Tensor) -> list[Tensor]:
    """Each stage's output."""
    outputs = [images]
    for stage in range(len(model.stages)):
        outputs.append(model.features(outputs[-1], stage, stage + 1))
    return outputs[1:]


def as_rows(x: Tensor) -> Tensor:
    """A stage's output with one row for each image. A large one is pooled first."""
    if x.dim() == 4 and x[0].numel() > LARGEST_MAP:
        x = average_pool(x, max(isqrt(LARGEST_MAP // x.shape[1]), 1))
    elif x.dim() == 3 and x[0].numel() > LARGEST_MAP:  # Tokens: the first, and the others' mean.
        x = torch.stack([x[:, 0], x[:, 1:].mean(1)], 1)
    return x.flatten(1)


def balanced(source: Labelled, most: int) -> Labelled:
    """At most this many images: the first of each class, then the second of each, and so on."""
    labels = source.labels["class"].cpu().numpy()
    order = labels.argsort(kind="stable")
    turns = np.arange(len(labels)) - labels[order].searchsorted(labels[order])
    return source[np.sort(order[turns.argsort(kind="stable")[:most]])]
