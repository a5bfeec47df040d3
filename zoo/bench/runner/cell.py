"""Run one method on one stream. The test labels stay here."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.bench.planner import Cell
from zoo.bench.runner.memory import PeakMemory
from zoo.bench.store import Result
from zoo.core.contracts.method import Source, Target
from zoo.core.contracts.model import Logits
from zoo.core.contracts.monitor import Monitor, Report
from zoo.core.contracts.split import Split
from zoo.core.device import seeded
from zoo.core.identity import seed_from
from zoo.data.activations import Activations
from zoo.data.batches import labelled, unlabelled
from zoo.data.splits import Parts, at_most, draw, support_set
from zoo.engine.calibration import Calibrations
from zoo.engine.session import Session
from zoo.engine.stored_reports import report_arrays
from zoo.models.training.models import Models
from zoo.models.training.plan import ModelPlan

MAX_SOURCE_IMAGES = 2000
"""At most this many clean images measure what a fit made the model forget."""


class Episode:
    """One draw of a shift: the images that all methods get, and the work that they share."""

    def __init__(self, parts: Parts, cell: Cell) -> None:
        if cell.source_only:
            parts = _source_only(parts)
        self._parts = parts
        self._shift = cell.shift.component
        self._seed = (cell.model.seed, cell.repeat)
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
        first = np.arange(min(len(self._clean), MAX_SOURCE_IMAGES))
        return draw(self._clean, None, "source").take(first) if self._clean else self._clean

    def support(self, shots: int) -> Split:
        """Shifted images from the training part."""
        if shots not in self._supports:
            pool = draw(self._parts.train, self._shift, *self._seed, "pool")
            self._supports[shots] = support_set(pool, shots, *self._seed, "support")
        return self._supports[shots]


def _source_only(parts: Parts) -> Parts:
    """The parts without reserved images, and without those of domains that training lacks."""

    def restrict(split: Split) -> Split:
        if "domain" in split.tags:
            split = split.take(np.isin(split.tags["domain"], parts.train.tags["domain"]))
        return replace(split, reserved=None)

    return Parts(*map(restrict, (parts.train, parts.validation, parts.test)))


@dataclass(frozen=True)
class Predictions:
    """What a method made of a stream."""

    classes: dict[str, np.ndarray]
    """For each head, the index of each image's highest logit."""
    confidences: dict[str, np.ndarray]
    """The softmax probability of that class."""
    logits: list[Logits]
    """Each batch's, if they were asked for."""


@dataclass(frozen=True)
class Played:
    """A method at the end of its stream."""

    session: Session
    predictions: Predictions
    seconds: float
    memory: int | None


def _calibrations(models: Models, plan: ModelPlan) -> Calibrations:
    source = models.get(plan)

    def locate() -> tuple[Source, Path]:
        parts = (models.parts.train, models.parts.validation)
        shuffled = (labelled(draw(part, None, plan.seed, "calibrate"), source) for part in parts)
        return Source(*shuffled), models.folder(plan)

    return Calibrations(source.model, locate, plan.seed)


@contextmanager
def play(cell: Cell, episode: Episode, models: Models) -> Iterator[Played]:
    """Start the cell's method afresh, fit it, and give it the stream.

    The block goes on with the cell's random numbers, so what it asks of the method repeats too.
    """
    method, source = cell.method.component, models.get(cell.model)
    calibration = _calibrations(models, cell.model).of(method)
    target = Target(
        support=labelled(episode.support(cell.shots), source) if cell.has_support else None,
        stream=unlabelled(episode.stream, source) if method.offline(cell.shots) else None,
        validation=labelled(episode.validation, source) if method.oracle else None,
        shared=episode.shared[cell.model.key, cell.shots],
    )
    with seeded(seed_from(cell.model.seed, cell.repeat, "method"), models.device):
        with PeakMemory(models.device) as peak:
            began = time.perf_counter()
            session = Session(method, source.model, calibration, target)
            predictions = _predict(
                session, episode.stream, source, cell.batch_size, keep_logits=bool(cell.monitors)
            )
            seconds = time.perf_counter() - began
        # The logits that wait for monitors are no cost of the method's.
        kept = sum(scores.nbytes for logits in predictions.logits for scores in logits.values())
        yield Played(session, predictions, seconds, peak.bytes and max(peak.bytes - kept, 0))


def run_cell(cell: Cell, episode: Episode, models: Models) -> tuple[Result, dict[str, np.ndarray]]:
    """The cell's scores, and the arrays to store with them."""
    stream = episode.stream
    with play(cell, episode, models) as played:
        session, predictions = played.session, played.predictions
        arrays = {"image": stream.ids}
        for kind, named in (
            ("prediction", predictions.classes),
            ("confidence", predictions.confidences),
            ("label", stream.labels),
            ("method", session.method.arrays()),
        ):
            arrays |= {f"{kind}/{name}": np.asarray(array) for name, array in named.items()}
        explanation, source_accuracy = session.method.explain(), {}
        if (cell.has_support or cell.method.component.offline(cell.shots)) and episode.source:
            clean = _predict(session, episode.source, models.get(cell.model), cell.usual_batch)
            source_accuracy = accuracy(clean.classes, episode.source.labels)
    for place, monitor in enumerate(cell.monitors):
        try:
            report = _observe(monitor.component, cell, stream, predictions.logits, models)
        except Exception as error:
            error.add_note(f"(in the monitor '{monitor.label}')")
            raise
        arrays |= report_arrays(report, f"monitor/{place}/")
    scores = accuracy(predictions.classes, stream.labels)
    result = Result(
        scores, len(stream), played.seconds, source_accuracy, played.memory, explanation
    )
    return result, arrays


def accuracy(
    predictions: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """Each head's share of right answers; `pair` is the share with every head right."""
    right = {head: predictions[head] == labels[head] for head in labels}
    if len(right) > 1:
        right["pair"] = np.logical_and.reduce(list(right.values()))
    return {head: float(hits.mean()) for head, hits in right.items()}


def _predict(
    session: Session,
    split: Split,
    source: Activations,
    batch_size: int,
    *,
    keep_logits: bool = False,
) -> Predictions:
    classes: dict[str, list[Tensor]] = {head: [] for head in split.classes}
    confidences: dict[str, list[Tensor]] = {head: [] for head in split.classes}
    kept = []
    for batch in unlabelled(split, source).split(batch_size):
        logits = session.predict(batch)
        for head, scores in logits.items():
            classes[head].append(scores.argmax(1).int())
            confidences[head].append(scores.float().softmax(1).amax(1))
        if keep_logits:
            kept.append(_copy(logits))
    session.require_finite()
    return Predictions(_to_numpy(classes), _to_numpy(confidences), kept)


def _observe(
    monitor: Monitor, cell: Cell, stream: Split, logits: list[Logits], models: Models
) -> Report:
    """The monitor's report on a stream that the method has finished.

    It runs afterwards and on copies, so it can change neither a prediction nor a time.
    """
    source = models.get(cell.model)
    calibration = _calibrations(models, cell.model).of(monitor)
    with seeded(seed_from(cell.model.seed, cell.repeat, "monitor"), models.device):
        running = monitor.begin(deepcopy(source.model), calibration)
        batches = unlabelled(stream, source).split(cell.batch_size)
        for batch, given in zip(batches, logits, strict=True):
            running.observe(batch, _copy(given))
        return running.report()


def _copy(logits: Logits) -> Logits:
    return {head: scores.clone() for head, scores in logits.items()}


def _to_numpy(batches: Mapping[str, list[Tensor]]) -> dict[str, np.ndarray]:
    return {head: torch.cat(parts).cpu().numpy() for head, parts in batches.items()}
