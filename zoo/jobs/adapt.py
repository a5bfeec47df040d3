"""Adapt a model to a folder."""

from copy import deepcopy
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
import torch
from torch import nn

from zoo.contracts.batch import Batch, Labelled
from zoo.contracts.method import Method, Target
from zoo.contracts.model import Model
from zoo.data.decode import has_labels
from zoo.data.folders import Sample, list_images, rank_in_class, subsample, unknown_classes
from zoo.device import seeded
from zoo.engine.session import Session
from zoo.engine.steps import implements
from zoo.errors import ZooError
from zoo.jobs.preparation import SourceFolder, frozen_copy, parse_component, refuse_unfit
from zoo.progress import Task, note

MOST_IMAGES, MOST_SHOTS, BATCH = 5000, 50, 64
HELD_OUT = 3
"""One in this many of each class's labelled images measures the result, and never adapts."""


@dataclass(frozen=True)
class Adaptation:
    """An adapted model and, if the target had labels, its accuracy on held-out images."""

    model: Model
    explanation: str
    """What the method decided, if it says."""
    new_classes: list[str]
    held_out: int
    before: float | None
    after: float | None


def adapt(
    model: Model,
    source: str | Path,
    target: str | Path,
    *,
    method: str | Method = "auto",
    labels: bool = True,
    device: str | None = None,
    skip_unreadable: bool = False,
) -> Adaptation:
    """Adapt a copy of the model to the target, with its labels if it has any and `labels` is set.

    `source` holds the images that the model was trained on.
    """
    options = parse_component(Method, method, "--method")
    refuse_unfit(options, model)
    if not implements(options, "export"):
        raise ZooError(
            "This method's state cannot be exported: it is more than a model's weights. "
            "Choose another, or keep it running with zoo.Adapter."
        )
    dataset, collection = list_images(target, labels=labels, skip_unreadable=skip_unreadable)
    labelled = has_labels(collection)
    if not labelled and (options.support == "required" or options.oracle):
        raise ZooError(f"This method needs labels. Sort {target} into a folder for each class.")
    new = unknown_classes(model, collection.classes) if labelled else []
    if new and options.support == "unused":
        raise ZooError(f"This method cannot learn new classes, such as '{new[0]}'. Use auto.")
    if new:
        note(f"New classes: {', '.join(new)}. If these folders are no classes, give --no-labels.")
    folder = SourceFolder(source, model, skip_unreadable=skip_unreadable)
    before = frozen_copy(_widened(model, new), device)
    if len(collection) > MOST_IMAGES:
        note(f"Adapting to a sample of {MOST_IMAGES:,} of the {len(collection):,} images")
    firsts = np.flatnonzero(rank_in_class(collection.labels["class"]) < HELD_OUT)
    kept = subsample(
        np.union1d(subsample(np.arange(len(collection)), MOST_IMAGES), firsts), len(collection)
    )
    sample = Sample.of(dataset, collection, kept, before)
    calibration = folder.calibration(options, before)

    rank = rank_in_class(sample.collection.labels["class"])
    held = (rank % HELD_OUT == 1) & labelled
    stream, support, validation = sample.batch[np.flatnonzero(~held)], None, None
    images = sample.labelled(before.model) if labelled else None
    if images and options.oracle:
        validation = images[np.flatnonzero(rank % HELD_OUT == 2)]
        if not validation:
            raise ZooError("This method needs three labelled images of some class.")
    if images and options.support != "unused":
        free = rank % HELD_OUT == 0 if options.oracle else ~held
        support = images[np.flatnonzero(free & (rank < MOST_SHOTS * HELD_OUT / 2))]
    offline = stream if options.offline(len(support or ())) else None

    with seeded(0, before.model.device), Task("Adapting", len(stream)) as task:
        known = Target(support=support, stream=offline, validation=validation)
        session = Session(options, before.model, calibration, known)
        for batch in () if support or offline else _even_batches(stream):
            session.predict(batch)
            task.advance(len(batch))
        session.require_finite()
        adapted = session.export()
    scores: list[float | None] = [None, None]
    if images and held.any():
        scores = [_accuracy(one, images[np.flatnonzero(held)]) for one in (before.model, adapted)]
    return Adaptation(adapted.cpu(), session.method.explain(), new, int(held.sum()), *scores)


def _even_batches(stream: Batch) -> list[Batch]:
    """Batches with no small last one, whose statistics some methods would keep."""
    return [
        stream[part] for part in np.array_split(np.arange(len(stream)), ceil(len(stream) / BATCH))
    ]


def _widened(model: Model, new: list[str]) -> Model:
    """With an output for each new class, which is never the best until it is trained."""
    if not new:
        return model
    model = deepcopy(model)
    last = list(model.heads["class"].modules())[-1]
    if not isinstance(last, nn.Linear) or last.bias is None:
        raise ZooError("The model cannot take new classes: its head ends in no linear layer.")
    weight, bias = last.weight.mean(0).expand(len(new), -1), last.bias.mean().expand(len(new)) - 1
    last.weight = nn.Parameter(torch.cat([last.weight, weight]))
    last.bias = nn.Parameter(torch.cat([last.bias, bias]))
    last.out_features += len(new)
    model.classes["class"] += new
    return model


def _accuracy(model: Model, images: Labelled) -> float:
    winners = torch.cat(
        [model(part.images)["class"].argmax(1) for part in images.batch.split(BATCH)]
    )
    return (winners == images.labels["class"]).float().mean().item()
