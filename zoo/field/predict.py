"""Classify a folder of any size, a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.resize import Resize
from zoo.core.defaults import UNFAMILIAR
from zoo.core.progress import Task
from zoo.data.activations import Activations
from zoo.data.decode import is_large
from zoo.data.features import FeatureCache, FolderPixels
from zoo.data.folders import SKIP, open_folder
from zoo.data.images import Images
from zoo.data.reading import Reader, report_unreadable
from zoo.engine.preparation import frozen_copy, parse_component, refuse_uncalibrated
from zoo.field.source import SourceFolder, SourceSample, calibrations_of

BATCH = 64


@dataclass(frozen=True)
class Prediction:
    """One image's answer from each head, and that answer's probability."""

    path: str
    labels: dict[str, str]
    confidences: dict[str, float]
    unfamiliar: bool | None = None
    """Whether the image resembles no class of the source, if a source was given."""


def predict(
    model: Model,
    folder: str | Path,
    *,
    device: str | None = None,
    skip_unreadable: bool = False,
    source: str | Path | None = None,
    class_from: str | None = None,
) -> Iterator[Prediction]:
    """A prediction for each image, in the order of their paths. `folder` may be one image.

    Unreadable images do not stop it. They are named at the end: in a `ZooError` or, with
    `skip_unreadable`, in a note. With `source`, the images that the model was trained on, it
    marks unfamiliar images. That takes the whole folder, so predictions then come at the end.
    """
    reading: dict[str, Any] = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    origin = None if source is None else SourceFolder(source, model, device, **reading)
    model = origin.model if origin else model
    _, collection = open_folder(folder, "Input", model, labels=False)
    frozen, paths = frozen_copy(model, device), collection.files or []
    model, marker = frozen.model, origin and _Marker(origin, frozen)
    reader, cache = Reader(collection, Resize.of(model)), FeatureCache(model)
    # Hashing and storing cost more than a GPU's pass, and so many would push each other out.
    features_of = cache.compute if is_large(collection, model.size) else cache.features
    images, begun = iter(reader), None
    with Task("Classifying", len(paths)) as task:
        while (batch := dict(islice(images, BATCH))) or begun:
            pixels = np.stack(list(batch.values())) if batch else None
            ended, begun = begun and begun.fetched(), None
            if pixels is not None:  # The device works on these while the last ones are written.
                begun = _Answers.of(model, list(batch), pixels, features_of(pixels))
            if ended:
                if marker:
                    marker.observe(ended.pixels, ended.predictions(model, paths))
                else:
                    yield from ended.predictions(model, paths)
                task.advance(len(ended.places))
    if marker:
        yield from marker.marked()
    report_unreadable(collection, reader.unreadable, None if skip_unreadable else SKIP)


class _Marker:
    """Holds the predictions back until the monitor of unfamiliar images has seen them all."""

    @torch.inference_mode(False)
    def __init__(self, source: SourceFolder, frozen: Activations) -> None:
        monitor = parse_component(Monitor, UNFAMILIAR, "")
        refuse_uncalibrated(monitor, frozen.model, has_source=True)
        calibrations = calibrations_of(frozen.model, SourceSample(source, frozen))
        self._monitor = monitor.begin(frozen.model, calibrations.of(monitor))
        self._frozen, self._waiting = frozen, list[Prediction]()

    def observe(self, pixels: np.ndarray, predictions: Iterator[Prediction]) -> None:
        index = np.arange(len(pixels))
        images = Images.plain(FolderPixels(pixels, self._frozen.model.device), index)
        batch = Batch(images, index, self._frozen)
        self._monitor.observe(batch, batch.logits)
        self._frozen.forget()
        self._waiting += predictions

    def marked(self) -> Iterator[Prediction]:
        if self._waiting:
            marks = self._monitor.report().unfamiliar
            assert marks is not None
            for prediction, mark in zip(self._waiting, marks.tolist(), strict=True):
                yield replace(prediction, unfamiliar=mark)


@dataclass(frozen=True)
class _Answers:
    """A batch's images, and for each head their highest probabilities and those classes."""

    places: list[int]
    pixels: np.ndarray
    best: dict[str, tuple[Tensor, ...]]

    @classmethod
    def of(cls, model: Model, places: list[int], pixels: np.ndarray, features: Tensor) -> Self:
        logits = model.classify(features)
        return cls(places, pixels, {h: z.float().softmax(1).max(1) for h, z in logits.items()})

    def fetched(self) -> Self:
        """On the host. Only this waits for the device."""
        best = {head: tuple(one.cpu() for one in pair) for head, pair in self.best.items()}
        return replace(self, best=best)

    def predictions(self, model: Model, paths: Sequence[str]) -> Iterator[Prediction]:
        best = {head: [one.tolist() for one in pair] for head, pair in self.best.items()}
        for row, place in enumerate(self.places):
            yield Prediction(
                paths[place],
                {head: model.classes[head][winners[row]] for head, (_, winners) in best.items()},
                {head: confidences[row] for head, (confidences, _) in best.items()},
            )
