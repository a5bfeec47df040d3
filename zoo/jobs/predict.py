"""Classify a folder of any size, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from zoo.contracts.model import Model
from zoo.data.decode import Reader, report_unreadable
from zoo.data.folders import SKIP, list_images
from zoo.data.images import to_float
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
    """A prediction for each image, in the order of their paths.

    Unreadable images do not stop it. They are named at the end: in a `ZooError` or, with
    `skip_unreadable`, in a note.
    """
    _, collection = list_images(folder, labels=False)
    model, paths = frozen_copy(model, device).model, collection.files or []
    reader = Reader(collection, model.size, model.crop)
    images = iter(reader)
    with Task(f"Classifying {len(paths):,} images", len(paths)) as task:
        while batch := dict(islice(images, BATCH)):
            yield from _classify(model, [paths[place] for place in batch], [*batch.values()])
            task.advance(len(batch))
    report_unreadable(collection, reader.unreadable, None if skip_unreadable else SKIP)


def _classify(model: Model, paths: list[str], images: list[np.ndarray]) -> Iterator[Prediction]:
    logits = model(to_float(torch.from_numpy(np.stack(images)).to(model.device)))
    best = {head: [t.tolist() for t in z.softmax(1).max(1)] for head, z in logits.items()}
    for row, path in enumerate(paths):
        yield Prediction(
            path,
            {head: model.classes[head][winners[row]] for head, (_, winners) in best.items()},
            {head: chances[row] for head, (chances, _) in best.items()},
        )
