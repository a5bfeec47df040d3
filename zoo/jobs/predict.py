"""Classify a folder of any size, a batch at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from zoo.contracts.model import Model
from zoo.data.decode import as_shown, reason
from zoo.data.folders import SKIP, list_images
from zoo.data.images import to_float
from zoo.errors import ZooError
from zoo.jobs.preparation import frozen_copy
from zoo.progress import Task, note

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
    unreadable: dict[int, str] = {}

    def read(place: int) -> np.ndarray | None:
        try:
            return as_shown(collection.read(place), model.size, model.crop)
        except Exception as error:  # Each decoder has errors of its own.
            unreadable[place] = f"  {paths[place]}: {reason(error)}"
            return None

    with (
        Task(f"Classifying {len(paths):,} images", len(paths)) as task,
        ThreadPoolExecutor() as pool,
    ):
        coming = pool.map(read, range(len(paths))[:BATCH])
        for first in range(0, len(paths), BATCH):
            images = {place: x for place, x in enumerate(coming, first) if x is not None}
            coming = pool.map(read, range(len(paths))[first + BATCH : first + 2 * BATCH])
            if images:
                yield from _classified(
                    model, [paths[place] for place in images], [*images.values()]
                )
            task.advance(BATCH)
    lines = [f"{len(unreadable)} images cannot be read:", *map(unreadable.get, sorted(unreadable))]
    if unreadable and not skip_unreadable:
        raise ZooError("\n".join(map(str, [*lines, f"Repair or remove them, or {SKIP}."])))
    if unreadable:
        note("\n".join(map(str, lines)))


def _classified(model: Model, paths: list[str], images: list[np.ndarray]) -> Iterator[Prediction]:
    logits = model(to_float(torch.from_numpy(np.stack(images)).to(model.device)))
    best = {head: [t.tolist() for t in z.softmax(1).max(1)] for head, z in logits.items()}
    for row, path in enumerate(paths):
        yield Prediction(
            path,
            {head: model.classes[head][winners[row]] for head, (_, winners) in best.items()},
            {head: chances[row] for head, (chances, _) in best.items()},
        )
