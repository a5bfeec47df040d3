"""What `zoo adapt` reports: the figures before and after, and the warnings."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Report
from zoo.core.errors import first_few
from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.intervals import Interval, measured
from zoo.field.changed_answers import ChangedAnswers
from zoo.field.grading import Contest, Grade
from zoo.field.inspection import Inspection
from zoo.field.verdict import estimated_gain

NOTABLE_LOSS = 0.02
"""A greater loss of accuracy, found or possible, gets a warning."""
NOTABLE_RECALL_LOSS = 0.15
"""A class whose recall falls by more is named."""
FEWEST_OF_A_CLASS = 10
"""With fewer images, a single one would be such a fall."""


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """A model for the target, and the evidence for it.

    Shares run from 0 to 1, and intervals are at 90%. What zoo cannot tell is None.
    """

    model: Model
    verdict: Literal["adapted", "kept"]
    """`kept` if the default showed no gain, so that `model` has the original's weights."""
    reason: str
    """What the verdict rests on."""
    explanation: str
    """What the method decided, if it says."""
    new_classes: list[str]
    before: float | None
    after: float | None
    """The accuracy on the target of the original, and of `model`."""
    basis: Literal["labels", "estimate"]
    """What `after` rests on."""
    held_out: int
    """How many labels that is. None of them trained the model that they grade."""
    cannot_tell: str | None
    """Why there is no `after`, if there is none."""
    gain: float | None
    gain_low: float | None
    gain_high: float | None
    """Of the adapted model over the original, even if that was kept. Likewise the next three."""
    more_labels: int
    """About how many more, of images whose answer changed, would settle which is better."""
    per_class: dict[str, dict[str, Any]]
    """For each class: `labelled`, `recall_before`, `recall_after` and `estimated_recall_gain`."""
    changed_answers: ChangedAnswers = field(repr=False, compare=False)
    source_before: float | None
    source_after: float | None
    """The accuracy on the source's validation images, if a labelled source was given."""
    source_is_held_out: bool
    """False if those may have trained the model, so that only their fall means much."""
    intervals: dict[str, tuple[float, float]]
    """Of those four accuracies, by their names."""
    images: int
    confidence: float
    """The mean confidence of `model` on the target."""
    warnings: list[str]

    def facts(self) -> dict[str, Any]:
        """For the JSON."""
        found = {name: own for name, own in vars(self).items() if name != "model"}
        changed = found.pop("changed_answers")
        return found | {"answers": changed.facts()}


@dataclass(frozen=True)
class Comparison:
    """Of a candidate with the original: by labels that trained neither, or else by estimate."""

    original: Inspection
    candidate: Inspection
    estimate: Report | None
    """On the candidate's answers, as seen from the original. Its own features would flatter it."""

    @cached_property
    def _grades(self) -> tuple[Grade, Grade]:
        return Grade(self.original), Grade(self.candidate)

    @cached_property
    def _contest(self) -> Contest:
        return Contest(self.candidate, self.original)

    def labels_for(self, *, is_kept: bool) -> int:
        """How many labels measure the original, or else the candidate."""
        grade = self._grades[not is_kept]
        return 0 if grade.seen.is_taught[grade.checks].any() else len(grade.checks)

    @cached_property
    def before(self) -> Interval | None:
        """The original's accuracy, as `zoo evaluate` gives it."""
        if self.labels_for(is_kept=True):
            return self._grades[0].accuracy
        return self.original.estimated_accuracy

    @property
    def _before_on_checks(self) -> Interval | None:
        """The same, but of a labelled folder only on the images that grade the candidate."""
        grade = self._grades[1]
        if not (grade.is_complete and self.labels_for(is_kept=False)):
            return self.before
        return measured(self.original.hits[grade.checks], self.original.target.scenes[grade.checks])

    @property
    def estimated_after(self) -> Interval | None:
        """The candidate's accuracy by the estimate alone."""
        found = self.estimate
        if found is None or found.accuracy is None or found.low is None or found.high is None:
            return None
        return Interval(found.accuracy, found.low, found.high)

    @cached_property
    def after(self) -> Interval | None:
        """The candidate's accuracy."""
        return self._grades[1].accuracy if self.labels_for(is_kept=False) else self.estimated_after

    @cached_property
    def gain(self) -> Gain | None:
        """The difference, on the same images."""
        contest = self._contest
        if not contest.is_changed.any():
            return Gain(0, 0, 0)
        if self.labels_for(is_kept=False) and (len(contest.checks) or self._grades[1].is_complete):
            return contest.gain
        return estimated_gain(self.estimate)

    def figures(self, final: Inspection, *, is_kept: bool) -> dict[str, Any]:
        """Fields of `Adaptation`. `final` is of the model that the user gets."""
        on_source = [
            measured(hits, np.arange(len(hits))) if len(hits) else None
            for hits in self._source_hits(final)[1:]
        ]
        accuracies = {
            "before": self.before if is_kept else self._before_on_checks,
            "after": self.before if is_kept else self.after,
            "source_before": on_source[0],
            "source_after": on_source[1],
        }
        gain, source, labels = self.gain, final.source, self.labels_for(is_kept=is_kept)
        return {name: own.value if own else None for name, own in accuracies.items()} | {
            "intervals": {name: (own.low, own.high) for name, own in accuracies.items() if own},
            "basis": "labels" if labels else "estimate",
            "held_out": labels,
            "cannot_tell": None if accuracies["after"] else self._doubt(is_kept=is_kept),
            "gain": gain.value if gain else None,
            "gain_low": gain.low if gain else None,
            "gain_high": gain.high if gain else None,
            "more_labels": self._contest.more_labels,
            "per_class": self.per_class,
            "changed_answers": self._contest.changed_answers,
            "source_is_held_out": source is not None and source.is_held_out,
            "images": len(final.target.scenes),
        }

    def _doubt(self, *, is_kept: bool) -> str:
        report = self.original.estimate if is_kept else self.estimate
        return (report and report.cannot_tell) or "No label is left that has not trained the model."

    @cached_property
    def per_class(self) -> dict[str, dict[str, Any]]:
        """For the classes that are labelled, or seem to be in the target."""
        names, grade = self.candidate.model.classes["class"], self._grades[1]
        guesses = self.estimate.recall_gains if self.estimate else None
        guesses = np.full(len(names), np.nan) if guesses is None else guesses
        checks = grade.class_checks if self.labels_for(is_kept=False) else np.zeros(0, int)
        outputs = self.candidate.target.outputs(self.candidate.model)[checks]
        counts, before, after = (
            np.bincount(outputs[outputs >= 0], hits[checks[outputs >= 0]], len(names))
            for hits in (np.ones(len(grade.labels)), self.original.hits, self.candidate.hits)
        )
        return {
            names[k]: {
                "labelled": int(counts[k]),
                "recall_before": float(before[k] / counts[k]) if counts[k] else None,
                "recall_after": float(after[k] / counts[k]) if counts[k] else None,
                "estimated_recall_gain": None if np.isnan(guesses[k]) else float(guesses[k]),
            }
            for k in np.flatnonzero((counts > 0) | ~np.isnan(guesses))
        }

    def _source_hits(self, final: Inspection) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labels of the source's validation images, and whether each model gets them."""
        if not (self.original.source and final.source and final.source.folder.has_labels):
            return np.zeros(0, int), np.zeros(0, bool), np.zeros(0, bool)
        images = final.source.validation
        labels, old = images.labels["class"].cpu().numpy(), self.original.source.samples[1].batch
        before, after = (
            own.logits["class"].argmax(1).cpu().numpy() == labels
            for own in (old[final.source.validation_places], images.batch)
        )
        return labels, before, after

    def target_warnings(self, *, was_judged: bool) -> list[str]:
        """For a user who gets the candidate. Unless it `was_judged`, it may be the worse model."""
        found, gain = [], self.gain
        if gain is None:
            doubt = self._doubt(is_kept=False)
            found.append(f"zoo cannot tell whether adapting helped or did harm. {doubt}")
        elif not was_judged and gain.value < 0:
            verb = "did" if gain.high < 0 and self.labels_for(is_kept=False) else "probably did"
            found.append(f"Adapting {verb} harm on these images: {gain}. Keep the original.")
        elif gain.low < -NOTABLE_LOSS:
            can_label = self._contest.more_labels > 0
            advice = " Labels from `zoo label --against` would tell." if can_label else ""
            found.append(f"The gain is not certain, and may be a loss: {gain}.{advice}")
        names = self.candidate.model.classes["class"]
        answered = Counter(names[k] for k in self.original.answers[self.original.target.distinct])
        if fallen := [n for n, own in self.per_class.items() if _has_fallen(own, answered[n])]:
            found.append(f"Recall seems to have fallen for: {first_few(fallen)}.")
        return found

    def source_warnings(self, final: Inspection, *, forget: bool) -> list[str]:
        """About source images: all of them, and those of classes that the labels leave out."""
        (labels, before, after), found = self._source_hits(final), list[str]()
        if not len(labels):
            return found
        if before.mean() - after.mean() > NOTABLE_LOSS:
            found.append(
                f"On source images accuracy fell from {before.mean():.0%} to {after.mean():.0%}. "
                "Use the adapted model only on images like the target's."
            )
        taught = final.target.outputs(final.model)
        is_left_out = ~np.isin(labels, taught)
        if (taught >= 0).any() and is_left_out.any() and not forget:
            was, now = before[is_left_out].mean(), after[is_left_out].mean()
            if was - now > NOTABLE_LOSS:
                found.append(f"The classes with no labels fell from {was:.0%} to {now:.0%} there.")
        return found


def _has_fallen(own: dict[str, Any], answered: int) -> bool:
    """By a class's labels, or else by the estimate, if the original gave it enough answers."""
    if own["labelled"] >= FEWEST_OF_A_CLASS:
        return bool(own["recall_before"] - own["recall_after"] > NOTABLE_RECALL_LOSS)
    estimated = own["estimated_recall_gain"] or 0
    return answered >= FEWEST_OF_A_CLASS and bool(estimated < -NOTABLE_RECALL_LOSS)
