"""The folder that a user's model was trained on, and what methods and monitors read from it."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core.contracts.batch import Labelled
from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.method import Source
from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError, first_few
from zoo.core.files import cache_folder
from zoo.core.identity import digest
from zoo.core.progress import note
from zoo.data.activations import Activations
from zoo.data.decode import has_labels, only
from zoo.data.folders import (
    Sample,
    open_folder,
    same_images,
    train_and_validation,
)
from zoo.engine.calibration import Calibrations, model_key
from zoo.engine.describing import MOST_TAUGHT, have_taught, source_sample
from zoo.engine.preparation import frozen_copy
from zoo.models.classes.in_folders import examples_in
from zoo.models.classes.matching import match
from zoo.models.classes.names import has_foreign_head
from zoo.models.classes.spelling import refuse_mistyped_new


def match_source(
    model: Model, listed: Collection, path: str | Path, device: str | None
) -> tuple[Model, list[str]]:
    """`match`, on a source's images. Its test part, if it has one, is left out of that."""
    names = list(listed.classes["class"])
    # An adapted model may well be wrong on its source, which then says nothing of its outputs.
    is_adapted = model.reference is not None and model.reference.written_by == "adapt"
    if not has_labels(listed) or (is_adapted and None not in model.outputs_for(names)):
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
        has_own_part = "validation" in self.collection.tags.get("part", ())
        self.is_set_aside = has_own_part or not has_foreign_head(self.model)
        """Whether training on this folder leaves `validation` out. zoo's leaves that same tenth
        out, but anybody else's has seen it."""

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

    @cached_property
    def samples(self) -> tuple[Sample, Sample]:
        """Of the training images, and of the validation images."""
        folder, size = self.folder, self._activations.model.size
        labels = folder.collection.labels["class"][folder.train]
        kept_train, kept_validation = source_sample(labels, len(folder.validation), size)
        train, validation = (
            Sample.of(folder.dataset, folder.collection, positions, self._activations)
            for positions in (folder.train[kept_train], folder.validation[kept_validation])
        )
        return train, validation

    @cached_property
    def _is_taught(self) -> np.ndarray:
        """For each validation image. A folder that has changed since training divides anew."""
        return have_taught(self._activations.model.reference, self.samples[1].batch)

    @property
    def is_held_out(self) -> bool:
        """Whether none of `validation` has trained the model."""
        reference, is_taught = self._activations.model.reference, self._is_taught
        may_be_more = reference is not None and len(reference.taught) >= MOST_TAUGHT
        is_spoiled = is_taught.all() or (may_be_more and is_taught.any())
        return self.folder.is_set_aside and not is_spoiled

    @property
    def validation_places(self) -> np.ndarray:
        """Of the sample's validation images, those not known to have trained the model, if any."""
        return np.flatnonzero(~self._is_taught | self._is_taught.all())

    @cached_property
    def validation(self) -> Labelled:
        """Those images with their labels."""
        return self.samples[1].labelled(self._activations.model)[self.validation_places]

    @cached_property
    def data(self) -> Source:
        """As components get it."""
        train = self.samples[0].labelled(self._activations.model)
        return Source(train, self.validation, not self.folder.has_labels, self.is_held_out)

    @cached_property
    def cache(self) -> Path:
        """The folder for what is read from them."""
        train, validation = self.samples
        key = model_key(self._activations.model, validation.batch)
        kind = self.folder.has_labels, self.is_held_out, self._is_taught.tolist()
        return cache_folder("models", digest(key, train.fingerprint, validation.fingerprint, kind))


def calibrations_of(model: Model, source: SourceSample | None) -> Calibrations:
    """For a frozen model: the parts of its reference, and this source for whatever that lacks."""
    if source is None:
        return Calibrations(model)
    return Calibrations(model, lambda: (source.data, source.cache))
