"""Classify a folder of any size, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from torch import Tensor

from zoo.contracts.model import Model
from zoo.contracts.resize import Resize
from zoo.data.features import FeatureCache
from zoo.data.folders import SKIP, open_folder
from zoo.data.reading import Reader, report_unreadable
from zoo.jobs.preparation import frozen_copy
from zoo.progress import Task

BATCH = 64


@dataclass(frozen=True)
class Prediction:
    """One image's answer from each head, and that answer's probability."""

    path: str
    labels: dict[str, str]
    confidences: dict[str, float]


def predict(
    model: Model, folder: str | Path, *, device: str | None = None, skip_unreadable: bool = False
) -> Iterator[Prediction]:
    """A prediction for each image, in the order of their paths. `folder` may be one image.

    Unreadable images do not stop it. They are named at the end: in a `ZooError` or, with
    `skip_unreadable`, in a note.
    """
    _, collection = open_folder(folder, "Input", model, labels=False)
    model, paths = frozen_copy(model, device).model, collection.files or []
    reader, cache = Reader(collection, Resize.of(model)), FeatureCache(model)
    images = iter(reader)
    with Task("Classifying", len(paths)) as task:
        while batch := dict(islice(images, BATCH)):
            features = cache.features(np.stack(list(batch.values())))
            yield from _classify(model, [paths[place] for place in batch], features)
            task.advance(len(batch))
    report_unreadable(collection, reader.unreadable, None if skip_unreadable else SKIP)


def _classify(model: Model, paths: list[str], features: Tensor) -> Iterator[Prediction]:
    logits = model.classify(features)
    best = {head: [t.tolist() for t in z.float().softmax(1).max(1)] for head, z in logits.items()}
    for row, path in enumerate(paths):
        yield Prediction(
            path,
            {head: model.classes[head][winners[row]] for head, (_, winners) in best.items()},
            {head: confidences[row] for head, (confidences, _) in best.items()},
        )
