"""The folder that a user's model was trained on, and what methods and monitors read from it."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.batch import Labelled
from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.method import Method, Source
from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Monitor
from zoo.core.errors import ZooError, first_few
from zoo.core.files import cache_folder
from zoo.core.identity import digest
from zoo.core.progress import note
from zoo.data.activations import Activations
from zoo.data.body_digest import body_digest
from zoo.data.decode import has_labels, only
from zoo.data.folders import (
    Sample,
    open_folder,
    rank_in_class,
    same_images,
    subsample,
    train_and_validation,
)
from zoo.data.scenes import thumbnails
from zoo.data.tensor_files import weights_digest
from zoo.engine.calibration import Calibrations
from zoo.engine.preparation import frozen_copy
from zoo.models.classes.in_folders import examples_in
from zoo.models.classes.matching import match
from zoo.models.classes.spelling import refuse_mistyped_new

SOURCE_PIXELS = 2**24
"""It reads as many source images as have this many pixels, within the next two bounds."""
FEWEST_IMAGES = 500
MOST_IMAGES = 4000


def match_source(
    model: Model, listed: Collection, path: str | Path, device: str | None
) -> tuple[Model, list[str]]:
    """`match`, on a source's images. Its test part, if it has one, is left out of that."""
    names = list(listed.classes["class"])
    if not has_labels(listed):
        return model, names
    labels = np.where(listed.tags.get("part", "") == "test", -1, listed.labels["class"])
    frozen = frozen_copy(model, device)
    examples = examples_in(listed, names, labels, frozen, where=str(path), is_source=True)
    refuse_mistyped_new(model, examples)
    return match(model, examples)


class SourceFolder:
    """Listed, and matched with the model's classes. `options` are those of `open_folder`."""

    def __init__(self, path: str | Path, model: Model, device: str | None, **options: Any) -> None:
        self.path = path
        self.dataset, listed = open_folder(path, "Source", model, **options)
        train_and_validation(listed)
        self.model, names = match_source(model, listed, path, device)
        """With names for its outputs, if it had none and these images show them."""
        self.names = dict(zip(listed.classes["class"], names, strict=True))
        """The model's name for each class of the folder."""
        outputs = self.model.outputs_for(names)
        unknown = [name for name, output in zip(names, outputs, strict=True) if output is None]
        self.has_labels = len(unknown) < len(names)
        self.collection = replace(listed, classes={**listed.classes, "class": names})
        if not self.has_labels:
            problem = "none of the model's classes" if has_labels(listed) else "no labels"
            note(f"The source has {problem}, so the model's own answers stand for them.")
        elif unknown and len(set(outputs) - {None}) < len(self.model.classes["class"]):
            raise ZooError(
                f"{path} has classes that the model lacks: {first_few(unknown)}. "
                "The source is the images that the model was trained on."
            )
        elif unknown:  # The model was cut down to some of its classes.
            note(f"Leaving out the source's classes that the model lacks: {first_few(unknown)}.")
            is_known = np.array([output is not None for output in outputs])[listed.labels["class"]]
            self.collection = only(self.collection, np.flatnonzero(is_known))
        self.train, self.validation = train_and_validation(self.collection)

    def refuse_as_target(self, target: Collection) -> None:
        """Raise if these are the source's own images, among which no shift can show."""
        if same_images(self.collection, target):
            raise ZooError(
                f"The source and the target are the same images ({self.path}). --source takes "
                "those that the model was trained on, and --target those that it meets now."
            )


class SourceSample:
    """A sample of the folder, as one frozen model meets it. It is decoded on first use."""

    def __init__(self, folder: SourceFolder, activations: Activations) -> None:
        self.folder, self._activations = folder, activations
        self.calibrations = Calibrations(activations.model, lambda: self._located)

    def calibration(self, component: Method | Monitor) -> dict[str, Tensor]:
        """What the component reads from the model and from these images. Cached."""
        return self.calibrations.of(component)

    @cached_property
    def samples(self) -> tuple[Sample, Sample]:
        """Of the training images, and of the held-out ones."""
        folder, model = self.folder, self._activations.model
        most = min(max(SOURCE_PIXELS // model.size**2, FEWEST_IMAGES), MOST_IMAGES)
        # No class may be left out, or it would pass for a new one.
        firsts = folder.train[rank_in_class(folder.collection.labels["class"][folder.train]) < 2]
        kept = subsample(np.union1d(subsample(folder.train, most), firsts), len(folder.train))
        train, validation = (
            Sample.of(folder.dataset, folder.collection, positions, self._activations)
            for positions in (kept, subsample(folder.validation, most // 4))
        )
        return train, validation

    @cached_property
    def thumbnails(self) -> Tensor:
        """Of the training images. They show how alike distinct images can be."""
        return torch.cat([thumbnails(part.images) for part in self.samples[0].batch.split(256)])

    @property
    def validation(self) -> Labelled:
        """The held-out images."""
        return self._located[0].validation

    @cached_property
    def _located(self) -> tuple[Source, Path]:
        model, (train, validation) = self._activations.model, self.samples
        # Equal weights may run in other code, so the model's answer for one image counts too.
        answer = model(validation.batch[:1].images)["class"].round(decimals=3).tolist()
        own = weights_digest(model), body_digest(model), answer, model.classes
        key = digest(own, train.fingerprint, validation.fingerprint)
        source = Source(train.labelled(model), validation.labelled(model))
        return source, cache_folder("models", key)
