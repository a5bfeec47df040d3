"""Train a model on a folder."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from math import ceil
from pathlib import Path

import numpy as np

from zoo.contracts.backbone import Backbone
from zoo.contracts.dataset import Collection
from zoo.contracts.model import Model
from zoo.contracts.shift import Holdout, Partition
from zoo.contracts.split import Split
from zoo.contracts.training import Training
from zoo.data.decode import decode, has_labels
from zoo.data.folders import SKIP, list_images, subsample, train_and_validation
from zoo.data.images import Images, Pixels
from zoo.data.splits import Parts
from zoo.device import find_device
from zoo.errors import ZooError
from zoo.jobs.preparation import parse_component
from zoo.planner import ModelPlan
from zoo.recipe.model import Choice
from zoo.training.models import Models

STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 400, 4, 30
"""By default, enough epochs for this many steps, within these bounds."""


class Tenth(Holdout):
    """A tenth of each class validates. Nothing is kept for testing."""

    def divide(self, data: Collection, rng: np.random.Generator) -> Partition:
        train, validation = train_and_validation(data)
        return Partition(train, validation, validation)


def train(
    folder: str | Path,
    *,
    backbone: str = "resnet18",
    size: int | None = None,
    epochs: int | None = None,
    lr: float = 3e-3,
    flip: bool = False,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
) -> Model:
    """A model of the folder's classes, from the epoch that validates best. It resumes if stopped.

    `backbone` is written as in a recipe. `size` is by default near the images' own, up to 224.
    """
    architecture, found = parse_component(Backbone, backbone, "--backbone"), find_device(device)
    if not (8 <= (size or 8) <= 1024 and (epochs is None or epochs > 0) and lr > 0):
        raise ZooError("The size lies between 8 and 1024, and the epochs and rate above 0.")
    dataset, collection = list_images(folder, skip_unreadable=skip_unreadable)
    if not has_labels(collection) or len(collection.classes["class"]) < 2:
        raise ZooError(
            f"{folder} needs a folder of images for each class, and two classes or more."
        )
    train_and_validation(collection)
    size = size or _natural_size(collection, subsample(np.arange(len(collection)), 64))
    architecture.build(size)  # Its mistakes, and a failed download, come before the long work.
    data = decode(replace(dataset, size=size), collection, SKIP)

    holdout, pixels = Tenth(), Pixels(data.pixels, found)
    partition = holdout.divide(data.collection, np.random.default_rng(0))
    indices = (partition.train, partition.validation, partition.test)
    parts = Parts(*(Split(data.collection, Images.plain(pixels, i)) for i in indices))
    batch_size = min(64, max(len(parts.train) // 4, 2))
    usual = min(max(ceil(STEPS * batch_size / len(parts.train)), FEWEST_EPOCHS), MOST_EPOCHS)
    phase = Training(
        epochs=epochs or usual,
        batch_size=batch_size,
        lr=lr,
        weight_decay=0.01,
        augment=("flip", "crop") if flip else ("crop",),
    )
    title = type(architecture).__name__
    plan = ModelPlan(Choice(holdout, str(folder)), architecture, (phase,), seed, title)
    return Models(data, parts, found).get(plan).model.cpu()


def _natural_size(collection: Collection, places: Iterable[int]) -> int:
    sides = []
    for place in places:
        with suppress(Exception):  # Decoding names the file.
            sides.append(max(collection.read(place).size))
    return int(np.clip(np.median(sides or [224]) // 32 * 32, 32, 224))
