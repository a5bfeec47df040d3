"""Classify a folder of any size, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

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
from zoo.data.features import FeatureCache, FolderPixels
from zoo.data.folders import SKIP, open_folder
from zoo.data.images import Images
from zoo.data.reading import Reader, report_unreadable
from zoo.engine.preparation import frozen_copy, parse_component
from zoo.field.source import SourceFolder, SourceSample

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
    images = iter(reader)
    with Task("Classifying", len(paths)) as task:
        while batch := dict(islice(images, BATCH)):
            pixels = np.stack(list(batch.values()))
            found = _classify(model, [paths[place] for place in batch], cache.features(pixels))
            if marker:
                marker.observe(pixels, found)
            else:
                yield from found
            task.advance(len(batch))
    if marker:
        yield from marker.marked()
    report_unreadable(collection, reader.unreadable, None if skip_unreadable else SKIP)


class _Marker:
    """Holds the predictions back until the monitor of unfamiliar images has seen them all."""

    @torch.inference_mode(False)
    def __init__(self, source: SourceFolder, frozen: Activations) -> None:
        monitor = parse_component(Monitor, UNFAMILIAR, "")
        self._monitor = monitor.begin(
            frozen.model, SourceSample(source, frozen).calibration(monitor)
        )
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


def _classify(model: Model, paths: list[str], features: Tensor) -> Iterator[Prediction]:
    logits = model.classify(features)
    best = {head: [t.tolist() for t in z.float().softmax(1).max(1)] for head, z in logits.items()}
    for row, path in enumerate(paths):
        yield Prediction(
            path,
            {head: model.classes[head][winners[row]] for head, (_, winners) in best.items()},
            {head: confidences[row] for head, (confidences, _) in best.items()},
        )
