"""Run one method on one stream. The test labels stay here."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zoo.bench.planner import Cell
from zoo.bench.runner.checkpoints import Checkpoints
from zoo.bench.runner.player import Played, Player
from zoo.bench.runner.predictions import KeptLogits, Predictions, Tally
from zoo.bench.store import Result, RunFolder, SegmentResult
from zoo.core.contracts.method import Source, Target
from zoo.core.contracts.monitor import Monitor, Report
from zoo.core.contracts.segments import Segments
from zoo.core.contracts.split import Split
from zoo.core.device import seeded
from zoo.core.identity import seed_from
from zoo.core.progress import Task, note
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

Scored = tuple[Result, dict[str, np.ndarray]]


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


def _calibrations(models: Models, plan: ModelPlan) -> Calibrations:
    source = models.get(plan)

    def locate() -> tuple[Source, Path]:
        parts = (models.parts.train, models.parts.validation)
        train, validation = (
            labelled(draw(part, None, plan.seed, "calibrate"), source) for part in parts
        )
        return Source(train, validation), models.folder(plan)

    return Calibrations(source.model, locate, plan.seed)


@contextmanager
def play(
    cell: Cell,
    episode: Episode,
    models: Models,
    task: Task | None = None,
    checkpoints: Checkpoints | None = None,
    kept: KeptLogits | None = None,
) -> Iterator[Played]:
    """Start the cell's method afresh or from its checkpoint, fit it, and give it the stream.

    The block goes on with the cell's random numbers, so what it asks of the method repeats too.
    """
    method, source = cell.method.component, models.get(cell.model)
    player = Player(
        method=method,
        model=source.model,
        calibration=_calibrations(models, cell.model).of(method),
        target=Target(
            support=labelled(episode.support(cell.shots), source) if cell.has_support else None,
            stream=unlabelled(episode.stream, source) if method.offline(cell.shots) else None,
            validation=labelled(episode.validation, source) if method.oracle else None,
            shared=episode.shared[cell.model.key, cell.shots],
        ),
        stream=unlabelled(episode.stream, source),
        batch_size=cell.batch_size,
        task=task or Task(cell.title, 0),
        checkpoints=checkpoints,
        kept=kept,
    )
    with seeded(seed_from(cell.model.seed, cell.repeat, "method"), models.device):
        yield player.play()


def passes(cell: Cell) -> int:
    """How often its stream is read: by the method, and by each monitor."""
    return 1 + len(cell.monitors)


def run_cell(cell: Cell, episode: Episode, models: Models, folder: RunFolder, run: Task) -> Scored:
    """The cell's scores, and the arrays to store with them. `run` counts the images of `passes`."""
    stream, checkpoints = episode.stream, Checkpoints(folder, cell.key, models.device)
    title = f"{cell.method_label} on {cell.shift.label}"
    with Task(title, len(stream) * passes(cell), quiet=True, within=run) as task:
        if not cell.monitors:
            return _score(cell, episode, models, task, checkpoints)
        kept = KeptLogits(
            checkpoints.folder, stream.classes, len(stream), cell.batch_size, models.device
        )
        if (scored := checkpoints.scores()) and kept.are_written(len(stream)):
            note(f"Resuming {title} at its monitors")
            kept.go_on_from(len(stream))
            task.skip(len(stream))
        else:
            scored = _score(cell, episode, models, task, checkpoints, kept)
        result, arrays = scored
        for place, monitor in enumerate(cell.monitors):
            prefix = f"monitor/{place}/"
            if any(name.startswith(prefix) for name in arrays):
                task.skip(len(stream))
                continue
            if checkpoints.is_long:
                kept.write()
                checkpoints.save_scores(result, arrays)
            try:
                report = _observe(monitor.component, cell, stream, kept, models, task)
            except Exception as error:
                error.add_note(f"(in the monitor '{monitor.label}')")
                raise
            arrays |= report_arrays(report, prefix)
        return result, arrays


def _score(
    cell: Cell,
    episode: Episode,
    models: Models,
    task: Task,
    checkpoints: Checkpoints,
    kept: KeptLogits | None = None,
) -> Scored:
    stream = episode.stream
    with play(cell, episode, models, task, checkpoints, kept) as played:
        session, predictions, labels = played.session, played.predictions, stream.labels
        arrays = {"image": stream.ids}
        for kind, named in (
            ("prediction", predictions.classes),
            ("confidence", predictions.confidences),
            ("label", labels),
            ("method", session.method.arrays()),
        ):
            arrays |= {f"{kind}/{name}": np.asarray(array) for name, array in named.items()}
        explanation, source_accuracy = session.method.explain(), {}
        if (cell.has_support or cell.method.component.offline(cell.shots)) and episode.source:
            clean = _predict(session, episode.source, models.get(cell.model), cell.usual_batch)
            source_accuracy = accuracy(clean.classes, episode.source.labels)
    if segments := _segment_accuracy(predictions.classes, labels, stream.segments):
        arrays["segment"] = stream.segments.index
        arrays["segment_names"] = np.array(stream.segments.names)
    scores = accuracy(predictions.classes, labels)
    result = Result(
        scores, len(stream), played.seconds, source_accuracy, played.memory, explanation, segments
    )
    return result, arrays


def accuracy(
    predictions: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """Each head's share of right answers; `pair` is the share with every head right."""
    return {head: float(hits.mean()) for head, hits in _hits(predictions, labels).items()}


def _hits(
    predictions: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    right = {head: predictions[head] == labels[head] for head in labels}
    if len(right) > 1:
        right["pair"] = np.logical_and.reduce(list(right.values()))
    return right


def _segment_accuracy(
    predictions: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray], segments: Segments
) -> dict[str, SegmentResult]:
    """Each segment's scores, if the stream has several."""
    counts = np.bincount(segments.index)
    hits = _hits(predictions, labels)
    right = {head: np.bincount(segments.index, own) for head, own in hits.items()}
    scores: dict[str, SegmentResult] = {
        segments.names[place]: {
            "accuracy": {head: float(own[place] / counts[place]) for head, own in right.items()},
            "n": int(counts[place]),
        }
        for place in np.flatnonzero(counts)
    }
    return scores if len(scores) > 1 else {}


def _predict(session: Session, split: Split, source: Activations, batch_size: int) -> Predictions:
    tally = Tally(split.classes, len(split), source.model.device)
    for batch in unlabelled(split, source).split(batch_size):
        tally.add(session.predict(batch))
    session.require_finite()
    return tally.predictions()


def _observe(
    monitor: Monitor, cell: Cell, stream: Split, kept: KeptLogits, models: Models, task: Task
) -> Report:
    """The monitor's report on a stream that the method has finished.

    It runs afterwards and on copies, so it can change neither a prediction nor a time.
    """
    source = models.get(cell.model)
    calibration = _calibrations(models, cell.model).of(monitor)
    with seeded(seed_from(cell.model.seed, cell.repeat, "monitor"), models.device):
        running = monitor.begin(deepcopy(source.model), calibration)
        batches = unlabelled(stream, source).split(cell.batch_size)
        for batch, given in zip(batches, kept.batches(), strict=True):
            running.observe(batch, given)
            task.advance(len(batch))
        return running.report()
