"""Make a model's reference from the data on which it is right."""

from dataclasses import replace
from typing import Literal
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from zoo.core import defaults
from zoo.core.contracts.batch import Batch, Labelled
from zoo.core.contracts.method import Method, Source
from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.reference import Reference
from zoo.data.activations import Activations
from zoo.data.batches import labelled, unlabelled
from zoo.data.folders import rank_in_class, subsample
from zoo.data.images import to_bytes
from zoo.data.scenes import MOST_REFERENCES, duplicate_limit, thumbnails
from zoo.data.splits import Parts
from zoo.engine.calibration import Calibrations
from zoo.engine.preparation import parse_component
from zoo.engine.scoring.intervals import Interval, measured
from zoo.engine.steps import part_name
from zoo.models.reference import model_checksum

SOURCE_PIXELS = 2**24
"""A reference reads as many images as have this many pixels, within the next two bounds."""
FEWEST_IMAGES = 500
MOST_IMAGES = 4000
VALIDATION_SHARE = 4
"""Besides those, it reads one validation image for this many."""
MOST_TAUGHT = 20_000
"""It remembers this many of the images whose labels trained the model, the latest first."""
CHUNK = 256


def source_sample(labels: np.ndarray, validation: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Which to read of the training images with these labels, and of so many validation images."""
    most = min(max(SOURCE_PIXELS // size**2, FEWEST_IMAGES), MOST_IMAGES)
    # No class may be left out, or it would pass for a new one.
    firsts = np.flatnonzero(rank_in_class(labels) < 2)
    kept = np.union1d(subsample(np.arange(len(labels)), most), firsts)
    return subsample(kept, len(kept)), subsample(np.arange(validation), most // VALIDATION_SHARE)


def describe(
    calibrations: Calibrations, written_by: Literal["train", "adapt", "export"]
) -> Reference:
    """The reference of their model on their source. The model's history carries over."""
    assert calibrations.locate is not None
    model, (source, _) = calibrations.model, calibrations.locate()
    components: list[Method | Monitor] = [
        *(parse_component(Monitor, name, "") for name in defaults.REFERENCE_MONITORS),
        *(parse_component(Method, name, "") for name in defaults.REFERENCE_METHODS),
    ]
    parts: dict[str, dict[str, Tensor]] = {}
    for component in components:
        if (name := part_name(component)) and name not in parts:
            part = calibrations.from_source(component)
            parts[name] = {key: tensor.detach().cpu() for key, tensor in part.items()}
    counts = source.train.labels["class"].bincount(minlength=len(model.classes["class"]))
    return replace(
        model.reference.history() if model.reference else Reference(written_by=written_by),
        written_by=written_by,
        parts={name: part for name, part in parts.items() if part},
        labels_are_answers=source.labels_are_answers,
        class_counts=tuple(counts.tolist()),
        scene_limit=scene_limit(source.train.batch),
        model_checksum=model_checksum(model),
    )


def accuracy_on(images: Labelled) -> Interval:
    """Of the frozen model that these images belong to, with each taken for a scene of its own."""
    hits = (images.batch.logits["class"].argmax(1) == images.labels["class"]).cpu().numpy()
    return measured(hits, np.arange(len(hits)))


def with_accuracy(
    reference: Reference, accuracy: Interval | None, *, is_measured: bool
) -> Reference:
    """The same, knowing how accurate the model is on its data."""
    if accuracy is None:
        return reference
    ends = (float(accuracy.value), float(accuracy.low), float(accuracy.high))
    return replace(reference, accuracy=ends, is_measured=is_measured)


def describe_source(
    calibrations: Calibrations, written_by: Literal["train", "export"]
) -> Reference:
    """`describe`, with the accuracy on the validation images if they can grade the model."""
    assert calibrations.locate is not None
    source, _ = calibrations.locate()
    can_grade = source.is_held_out and not source.labels_are_answers
    accuracy = accuracy_on(source.validation) if can_grade else None
    return with_accuracy(describe(calibrations, written_by), accuracy, is_measured=True)


def describe_training(
    frozen: Activations, parts: Parts, written_by: Literal["train", "export"]
) -> Reference:
    """The reference of a model that zoo has trained on these parts."""
    labels, size = parts.train.labels["class"], frozen.model.size
    train, validation = source_sample(labels, len(parts.validation), size)
    source = Source(
        labelled(parts.train.take(train), frozen),
        labelled(parts.validation.take(validation), frozen),
    )
    reference = describe_source(Calibrations(frozen.model, lambda: (source, None)), written_by)
    taught = parts.train.take(subsample(np.arange(len(labels)), MOST_TAUGHT))
    return with_taught(reference, unlabelled(taught, frozen))


def describe_target(frozen: Model, images: Labelled, *, labels_are_answers: bool) -> Reference:
    """The reference of an adapted model, from the target's images as that model meets them."""
    labels = images.labels["class"].cpu().numpy()
    # Each class keeps its first two images for training. Only a tiny target has no other to spare.
    spare = np.flatnonzero(rank_in_class(labels) % (VALIDATION_SHARE + 1) == 2)
    rest = np.setdiff1d(np.arange(len(labels)), spare)
    spare = spare if len(spare) else rest
    train, validation = source_sample(labels[rest], len(spare), frozen.size)
    source = Source(
        images[rest[train]], images[spare[validation]], labels_are_answers, is_held_out=False
    )
    return describe(Calibrations(frozen, lambda: (source, None)), "adapt")


def scene_limit(images: Batch) -> float:
    """How near distinct images come, by these."""
    parts = images[:MOST_REFERENCES].split(CHUNK)
    return duplicate_limit(torch.cat([thumbnails(part.images) for part in parts]))


def checksums(images: Batch) -> Tensor:
    """One for each image, of its pixels as the model gets them, whatever its file is called."""
    chunks = (to_bytes(part.images).contiguous().cpu().numpy() for part in images.split(CHUNK))
    return torch.tensor([crc32(pixels) for chunk in chunks for pixels in chunk], dtype=torch.long)


def have_taught(reference: Reference | None, images: Batch) -> np.ndarray:
    """For each image, whether the reference knows that its label has trained the model."""
    if not (reference and len(reference.taught)):
        return np.zeros(len(images), bool)
    return np.isin(checksums(images).numpy(), reference.taught.numpy())


def with_taught(reference: Reference, images: Batch) -> Reference:
    """The same, knowing that the labels of these images have trained the model too."""
    new, old = checksums(images[:MOST_TAUGHT]).unique(), reference.taught
    return replace(reference, taught=torch.cat([new, old[~torch.isin(old, new)]])[:MOST_TAUGHT])
