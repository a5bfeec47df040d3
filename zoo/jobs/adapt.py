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
from zoo.contracts.monitor import Monitor
from zoo.data.decode import has_labels
from zoo.data.folders import Sample, open_folder, rank_in_class, subsample, unknown_classes
from zoo.device import seeded
from zoo.engine.session import Session
from zoo.engine.steps import implements
from zoo.errors import ZooError
from zoo.jobs.diagnose import MONITOR
from zoo.jobs.preparation import frozen_copy, parse_component, refuse_unfit
from zoo.jobs.source import SourceFolder, SourceSample
from zoo.progress import Task, note

MOST_IMAGES = 5000
MOST_SHOTS = 50
BATCH = 64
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


@torch.inference_mode(False)
def adapt(
    model: Model,
    source: str | Path | None = None,
    target: str | Path | None = None,
    *,
    method: str | Method = "auto",
    labels: bool = True,
    device: str | None = None,
    skip_unreadable: bool = False,
    class_from: str | None = None,
) -> Adaptation:
    """Adapt a copy of the model to the target, with its labels if it has any and `labels` is set.

    `source` holds the images that the model was trained on. Many methods need none.
    """
    if target is None:
        raise ZooError("Name the images to adapt to: zoo.adapt(model, target=folder).")
    options = parse_component(Method, method, "--method")
    refuse_unfit(options, model, source)
    if not implements(options, "export"):
        raise ZooError(
            "This method's state cannot be exported: it is more than a model's weights. "
            "Choose another, or keep it running with zoo.Adapter."
        )
    reading = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    folder = None if source is None else SourceFolder(source, model, **reading)
    dataset, collection = open_folder(target, "Target", model, labels=labels, **reading)
    if folder:
        folder.refuse_as_target(collection)
    labelled = has_labels(collection)
    if not labelled and (options.support == "required" or options.oracle):
        raise ZooError(f"This method needs labels. Sort {target} into a folder for each class.")
    new = unknown_classes(model, collection.classes) if labelled else []
    if new:
        _announce_new_classes(new, options, has_source=folder is not None)

    before = frozen_copy(_widened(model, new), device)
    if len(collection) > MOST_IMAGES:
        note(f"Adapting to a sample of {MOST_IMAGES:,} of the {len(collection):,} images")
    firsts = np.flatnonzero(rank_in_class(collection.labels["class"]) < HELD_OUT)
    kept = np.union1d(subsample(np.arange(len(collection)), MOST_IMAGES), firsts)
    sample = Sample.of(dataset, collection, subsample(kept, len(kept)), before)
    source_sample = folder and SourceSample(folder, before)
    if source_sample and new and len(collection.classes["class"]) == 1 and not class_from:
        _refuse_familiar_images(new[0], source_sample, sample)
    calibration = source_sample.calibration(options) if source_sample else {}

    known, stream, held_out = _divide(sample, before.model if labelled else None, options)
    with seeded(0, before.model.device), Task("Adapting", len(stream)) as task:
        session = Session(options, before.model, calibration, known)
        for batch in () if known.support or known.stream else _even_batches(stream):
            session.predict(batch)
            task.advance(len(batch))
        session.require_finite()
        adapted = session.export()
    scores: list[float | None] = [None, None]
    if held_out:
        after = [adapted(part.images)["class"] for part in held_out.batch.split(BATCH)]
        for place, logits in enumerate([held_out.batch.logits["class"], torch.cat(after)]):
            scores[place] = (logits.argmax(1) == held_out.labels["class"]).float().mean().item()
    return Adaptation(adapted.cpu(), session.method.explain(), new, len(held_out or ()), *scores)


def _announce_new_classes(new: list[str], method: Method, *, has_source: bool) -> None:
    """Say that they will be learned, or raise if they cannot be."""
    otherwise = "If these folders are no classes, give --no-labels."
    if method.support == "unused":
        raise ZooError(
            f"This method cannot learn new classes, such as '{new[0]}'. Use auto. {otherwise}"
        )
    if not has_source and implements(method, "calibrate"):
        raise ZooError(f"To learn new classes, such as '{new[0]}', give --source. {otherwise}")
    note(f"New classes: {', '.join(new)}. {otherwise}")


def _refuse_familiar_images(name: str, source: SourceSample, target: Sample) -> None:
    """A target's only folder may be a new class, or just where the images were put."""
    monitor = parse_component(Monitor, MONITOR, "")
    if len(target.batch) > 1 and source.report(monitor, target).level == "none":
        raise ZooError(
            f"All images are in '{name}', and they do not differ from the source's. If that is no "
            "class, give --no-labels. If it is a new one, give --class-from outer."
        )


def _divide(
    sample: Sample, labels_for: Model | None, method: Method
) -> tuple[Target, Batch, Labelled | None]:
    """What the method may know before the stream, the stream, and the images that measure it."""
    stream, support, validation, held_out = sample.batch, None, None, None
    if labels_for is not None:
        images = sample.labelled(labels_for)
        rank = rank_in_class(sample.collection.labels["class"])
        is_held, is_validation = rank % HELD_OUT == 1, (rank % HELD_OUT == 2) & method.oracle
        stream, held_out = stream[np.flatnonzero(~is_held)], images[np.flatnonzero(is_held)]
        if method.oracle and not (validation := images[np.flatnonzero(is_validation)]):
            raise ZooError("This method needs three labelled images of some class.")
        if method.support != "unused":
            is_early = rank < MOST_SHOTS * HELD_OUT / (HELD_OUT - 1)
            support = images[np.flatnonzero(~is_held & ~is_validation & is_early)]
    whole = stream if method.offline(len(support or ())) else None
    return Target(support=support, stream=whole, validation=validation), stream, held_out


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
    if not isinstance(last, nn.Linear):
        raise ZooError("The model cannot take new classes: its head ends in no linear layer.")
    old_bias = last.weight.new_zeros(last.out_features) if last.bias is None else last.bias
    weight, bias = last.weight.mean(0).expand(len(new), -1), old_bias.mean().expand(len(new)) - 1
    last.weight = nn.Parameter(torch.cat([last.weight, weight]))
    last.bias = nn.Parameter(torch.cat([old_bias, bias]))
    last.out_features += len(new)
    model.classes["class"] += new
    return model
