"""A user's folders, as a model's source and target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zoo import registry
from zoo.contracts.batch import Batch, Labelled
from zoo.contracts.dataset import Collection, Dataset
from zoo.contracts.model import Model
from zoo.data.activations import Activations
from zoo.data.decode import decode, only
from zoo.data.images import Images, Pixels
from zoo.errors import ZooError

DATASET = f"{registry.DISTRIBUTION}:folder"
HELD_OUT = 10
"""One in this many of each class's images validates a model, and never trains it."""
SKIP = "skip them with --skip-unreadable"


def list_images(folder: str | Path, **options: Any) -> tuple[Dataset, Collection]:
    """A folder, zip file or CSV, and its images, not yet read."""
    dataset = registry.find("dataset", DATASET).load()(root=Path(folder).expanduser(), **options)
    return dataset, dataset.load()


def rank_in_class(labels: np.ndarray) -> np.ndarray:
    """Each image's place in a fixed shuffle of its class."""
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
    found = np.empty(len(labels), int)
    found[order] = np.arange(len(labels)) - labels[order].searchsorted(labels[order])
    return found


def train_and_validation(collection: Collection) -> tuple[np.ndarray, np.ndarray]:
    """The folder's own parts, or else a division that is the same whenever it is made."""
    part = collection.tags.get("part", np.full(len(collection), "train"))
    train, validation = (np.flatnonzero(part == name) for name in ("train", "validation"))
    if len(train) and not len(validation):
        held = rank_in_class(collection.labels["class"][train]) % HELD_OUT == 1
        train, validation = train[~held], train[held]
    if not (len(train) and len(validation)):
        raise ZooError("The source needs training images, and at least two of some class.")
    return train, validation


def subsample(positions: np.ndarray, most: int) -> np.ndarray:
    """At most this many of them, shuffled in a fixed way."""
    return np.random.default_rng(0).permutation(positions)[:most]


@dataclass(frozen=True)
class Sample:
    """Decoded images, as a model meets them."""

    collection: Collection
    batch: Batch
    fingerprint: str

    @classmethod
    def of(
        cls, dataset: Dataset, collection: Collection, kept: np.ndarray, source: Activations
    ) -> "Sample":
        """The images at these positions, in this order."""
        model = source.model
        data = decode(
            replace(dataset, size=model.size, crop=model.crop), only(collection, kept), SKIP
        )
        index = np.arange(len(data.collection))
        images = Images.plain(Pixels(data.pixels, model.device), index)
        return cls(data.collection, Batch(images, index, source), data.fingerprint)

    def labelled(self, model: Model) -> Labelled:
        """With its labels as the model's outputs. Where it has none, the model's own answers."""
        labels = {}
        for head in model.classes:
            outputs = model.outputs_for(self.collection.classes.get(head, [""]), head)
            if None in outputs:
                labels[head] = self.batch.logits[head].argmax(1)
            else:
                column = np.array(outputs)[self.collection.labels[head]]
                labels[head] = torch.as_tensor(column, device=model.device)
        return Labelled(self.batch, labels)


def unknown_classes(model: Model, classes: Mapping[str, Any]) -> list[str]:
    """Those of a folder's classes that the model has no output for."""
    names = classes["class"]
    return [name for name, row in zip(names, model.outputs_for(names), strict=True) if row is None]
