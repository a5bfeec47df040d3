"""Grade one model on a target, or two against each other, by the labels that may judge them."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any, Self

import numpy as np

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError, first_few
from zoo.engine.scoring.classes import recalls
from zoo.engine.scoring.gain import Gain, measured_gain
from zoo.engine.scoring.intervals import Interval, effective_count, measured
from zoo.engine.scoring.sampled import (
    MARGIN,
    Draw,
    labels_for_accuracy,
    labels_for_gain,
    sampled_accuracy,
    sampled_gain,
    sampled_recalls,
)
from zoo.field.changed_answers import ChangedAnswers
from zoo.field.inspection import Inspection
from zoo.field.target import TargetFolder

LEAST_GROWTH = 0.25
"""A round that adds less to the labels would hardly narrow the interval."""


@dataclass(frozen=True)
class Grade:
    """One model's accuracy, from labels if any may judge it, and else from the estimator."""

    seen: Inspection

    @property
    def is_complete(self) -> bool:
        """Whether every image has a label."""
        return bool((self.seen.target.labels != "").all())

    @cached_property
    def draw(self) -> Draw:
        """The labels that were drawn at random, and have not taught the model."""
        seen = self.seen
        return seen.target.draw(seen.answers, seen.confidences, is_taught=seen.is_taught)

    @cached_property
    def checks(self) -> np.ndarray:
        """The positions of the images that the figure rests on."""
        if self.is_complete:
            return _fair_sample(self.seen, self.seen.is_taught)
        return self.draw.positions

    @cached_property
    def accuracy(self) -> Interval | None:
        """None if there are no such images, and the estimator cannot tell."""
        seen, target = self.seen, self.seen.target
        if self.is_complete:
            return measured(seen.hits[self.checks], target.scenes[self.checks])
        if not len(self.checks):
            return seen.estimated_accuracy
        return sampled_accuracy(seen.hits, self.draw, self._chances, seen.estimated_accuracy)

    @cached_property
    def _chances(self) -> np.ndarray:
        """For each image, the estimator's guess at the chance that its answer is right."""
        target, chances = self.seen.target, self.seen.estimate.correctness
        if chances is None:
            return self.seen.confidences
        return np.asarray(chances[target.distinct.searchsorted(target.scenes)])

    @cached_property
    def labels(self) -> np.ndarray:
        """Each image's label as the model calls it, if it has that class."""
        outputs, names = self.seen.target.outputs(self.seen.model), self.seen.model.classes["class"]
        return np.where(outputs < 0, self.seen.target.labels, np.array(names)[outputs])

    @cached_property
    def class_checks(self) -> np.ndarray:
        """As `checks`, with the images of rare classes that a sample would have missed."""
        if self.is_complete:
            return np.union1d(self.checks, np.flatnonzero(~self.seen.is_taught))
        return self.checks

    @cached_property
    def recalls(self) -> dict[str, Interval]:
        """For each class among those images."""
        if not self.is_complete:
            return sampled_recalls(self.labels, self.seen.hits, self.draw)
        own = self.class_checks
        return recalls(self.labels[own], self.seen.hits[own], self.seen.target.scenes[own])

    @property
    def more_labels(self) -> int:
        """About how many more would give the accuracy to within `MARGIN`."""
        found, count = self.accuracy, len(self.checks)
        if self.is_complete or (found and count and found.high - found.low <= 2 * MARGIN):
            return 0
        # Labels that no round drew will not count beside those of a round.
        counted = count if self.draw.rounds else 0
        share, population = found.value if found else 0.5, self.draw.population
        more = labels_for_accuracy(share, counted, population, float(self._chances.var()))
        least = min(ceil(counted * LEAST_GROWTH), round(population) - counted)
        return max(more, least, len(self.draw.unlabelled), 1)


@dataclass(frozen=True)
class Contest:
    """Two models on the same images. Only where their answers differ can either gain."""

    seen: Inspection
    rival: Inspection

    @classmethod
    def of(
        cls,
        seen: Inspection,
        rival: Model,
        target: str | Path,
        labels: bool | str | Path,
        device: str | None,
        **reading: Any,
    ) -> Self:
        """The rival reads the sample in its own way. `seen` must have read `many` images."""
        folder = TargetFolder(target, rival, labels, None, device, **reading)
        theirs = folder.model.classes["class"]
        if all(output is None for output in seen.model.outputs_for(theirs)):
            raise ZooError(
                f"The two models have no class in common. --against has: {first_few(theirs)}."
            )
        return cls(seen, Inspection.of(folder.model, None, folder, device, many=True))

    @cached_property
    def changed_answers(self) -> ChangedAnswers:
        """From the rival's to the model's."""
        return ChangedAnswers.between(self.rival, self.seen)

    @cached_property
    def is_changed(self) -> np.ndarray:
        """For each image, whether their answers differ."""
        return np.asarray(np.array(self.changed_answers.before) != self.changed_answers.after)

    @property
    def is_taught(self) -> np.ndarray:
        """For each image, whether its label has trained either."""
        return np.asarray(self.seen.is_taught | self.rival.is_taught)

    @cached_property
    def draw(self) -> Draw:
        """Of the images on which they differ."""
        seen = self.seen
        return seen.target.draw(seen.answers, seen.confidences, self.is_changed, self.is_taught)

    @cached_property
    def checks(self) -> np.ndarray:
        """The positions of the images that the gain rests on."""
        if not Grade(self.seen).is_complete:
            return self.draw.positions
        fair = _fair_sample(self.seen, self.is_taught)
        return fair[self.is_changed[fair]]

    @cached_property
    def gain(self) -> Gain:
        """The model's accuracy less the rival's. With no `checks`, only its ends mean anything."""
        before, after = self.rival.hits, self.seen.hits
        if not Grade(self.seen).is_complete:
            return sampled_gain(before, after, self.is_changed, self.draw)
        fair = _fair_sample(self.seen, self.is_taught)
        differences = (after.astype(float) - before)[fair]
        return measured_gain(differences, effective_count(self.seen.target.scenes[fair]))

    @property
    def more_labels(self) -> int:
        """About how many more, of images on which they differ, would tell which is better."""
        if Grade(self.seen).is_complete or not self.draw.population:
            return 0
        changed = float(self.is_changed.mean())
        return labels_for_gain(self.gain, changed, len(self.checks), self.draw.population)


def _fair_sample(seen: Inspection, is_taught: np.ndarray) -> np.ndarray:
    """The random sample of a labelled target, less the taught images if any others remain."""
    is_drawn = seen.target.ranks < seen.target.reach
    is_new = is_drawn & ~is_taught
    return np.flatnonzero(is_new if is_new.any() else is_drawn)
