"""Run one method on one stream. The test labels stay here."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.contracts.method import Source, Target
from zoo.contracts.split import Split
from zoo.data.activations import Activations
from zoo.data.batches import labelled, unlabelled
from zoo.data.splits import Parts, at_most, draw, support_set
from zoo.engine.calibration import Calibrations
from zoo.engine.session import Session
from zoo.identity import seed_from
from zoo.planner import Cell, ModelPlan
from zoo.runner.memory import Peak
from zoo.store import Result
from zoo.training.models import Models

SOURCE_IMAGES = 2000
"""At most this many clean images measure what a fit made the model forget."""


class Episode:
    """One draw of a shift: the images that all methods get, and the work that they share."""

    def __init__(self, parts: Parts, cell: Cell) -> None:
        self._parts, self._shift, self._seed = (
            parts,
            cell.shift.component,
            (cell.model.seed, cell.repeat),
        )
        self._clean: Split = getattr(parts, cell.split)
        if cell.images:
            self._clean = at_most(self._clean, cell.images)
        self._supports: dict[int, Split] = {}
        self.shared: defaultdict[object, dict[Any, Any]] = defaultdict(dict)

    @cached_property
    def stream(self) -> Split:
        """The images to be scored."""
        return draw(self._clean, self._shift, *self._seed, "stream")

    @cached_property
    def validation(self) -> Split:
        """An oracle's labelled images."""
        return draw(self._parts.validation, self._shift, *self._seed, "validation")

    @cached_property
    def source(self) -> Split:
        """Unshifted images of the classes that the model was trained on."""
        return draw(self._clean, None, "source").take(np.arange(len(self._clean))[:SOURCE_IMAGES])

    def support(self, shots: int) -> Split:
        """Shifted images from the training part."""
        if shots not in self._supports:
            pool = draw(self._parts.train, self._shift, *self._seed, "pool")
            self._supports[shots] = support_set(pool, shots, *self._seed, "support")
        return self._supports[shots]


@dataclass(frozen=True)
class Played:
    """A method at the end of its stream."""

    session: Session
    predictions: dict[str, np.ndarray]
    seconds: float
    memory: int | None
    was_fitted: bool


def _calibrations(models: Models, plan: ModelPlan) -> Calibrations:
    source = models.get(plan)

    def locate() -> tuple[Source, Path]:
        parts = (models.parts.train, models.parts.validation)
        shuffled = (labelled(draw(part, None, plan.seed, "calibrate"), source) for part in parts)
        return Source(*shuffled), models.folder(plan)

    return Calibrations(source.model, locate, plan.seed)


def play(cell: Cell, episode: Episode, models: Models) -> Played:
    """Start the cell's method afresh, fit it, and give it the stream."""
    options, source = cell.method.component, models.get(cell.model)
    calibration = _calibrations(models, cell.model).of(options)
    has_support = cell.shots > 0 and options.support != "unused"
    target = Target(
        support=labelled(episode.support(cell.shots), source) if has_support else None,
        stream=unlabelled(episode.stream, source) if options.offline(cell.shots) else None,
        validation=labelled(episode.validation, source) if options.oracle else None,
        shared=episode.shared[cell.model.key, cell.shots],
    )

    torch.manual_seed(seed_from(cell.model.seed, cell.repeat, "method"))
    with Peak(source.model.device) as peak:
        began = time.perf_counter()
        session = Session(options, source.model, calibration, target)
        predictions = _predict(session, episode.stream, source, cell.batch_size)
        seconds = time.perf_counter() - began
    return Played(
        session, predictions, seconds, peak.bytes, has_support or target.stream is not None
    )


def run_cell(cell: Cell, episode: Episode, models: Models) -> tuple[Result, dict[str, np.ndarray]]:
    """The cell's scores, and the arrays to store with them."""
    played = play(cell, episode, models)
    method, predictions = played.session.method, played.predictions
    labels = episode.stream.labels
    arrays = {"image": episode.stream._images.index}
    for kind, named in (
        ("prediction", predictions),
        ("label", labels),
        ("method", method.arrays()),
    ):
        arrays |= {f"{kind}/{name}": np.asarray(array) for name, array in named.items()}
    explanation, retained = method.explain(), {}
    if played.was_fitted:
        clean = _predict(played.session, episode.source, models.get(cell.model), cell.usual_batch)
        retained = accuracy(clean, episode.source.labels)
    scores, count = accuracy(predictions, labels), len(episode.stream)
    return Result(scores, count, played.seconds, retained, played.memory, explanation), arrays


def accuracy(
    predictions: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """Each head's share of right answers; `pair` is the share with every head right."""
    right = {head: predictions[head] == labels[head] for head in labels}
    if len(right) > 1:
        right["pair"] = np.logical_and.reduce(list(right.values()))
    return {head: float(hits.mean()) for head, hits in right.items()}


def _predict(
    session: Session, split: Split, source: Activations, batch_size: int
) -> dict[str, np.ndarray]:
    """Each head's predicted classes, along the split."""
    winners: dict[str, list[Tensor]] = {head: [] for head in split.classes}
    for batch in unlabelled(split, source).split(batch_size):
        for head, logits in session.predict(batch).items():
            winners[head].append(logits.argmax(1))
    session.require_finite()
    return {head: torch.cat(found).int().cpu().numpy() for head, found in winners.items()}
