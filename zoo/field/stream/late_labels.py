"""The labels that come after the answers, and what they show."""

from dataclasses import replace
from typing import Literal

import numpy as np

from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.sampled import looks_random, running_accuracy, running_gain
from zoo.field.status import Period
from zoo.field.stream.answer_id import AnswerId

MOST_LABELS = 10_000
"""A stream keeps those of its latest answers."""
MEASURING_LABELS = 1000
COMPARING_LABELS = 100
"""A period's accuracy rests on its latest labels, and its gain on the latest of the answers that
adapting changed. So a long good past cannot hide a decline."""
NO_CLASS = -1
"""The label of an image that is of none of the model's classes."""
COLUMNS = (*AnswerId._fields, "label")

LabelResult = Literal["added", "repeated", "corrected", "too old"]


class LateLabels:
    """`rows` has a row of `COLUMNS` for each labelled answer, in the order of the answers."""

    def __init__(self) -> None:
        self.rows = np.empty((0, len(COLUMNS)), np.int64)

    def add(self, answer: AnswerId, label: int) -> LabelResult:
        """An answer has one label: the last that it was given."""
        first, last = self._places(answer.number, answer.number + 1)
        # A restart from an earlier state uses numbers again, so the whole id must match.
        for row in self.rows[first:last]:
            if tuple(row[:-1]) == answer:
                earlier, row[-1] = row[-1], label
                return "repeated" if earlier == label else "corrected"
        if last == 0 and len(self.rows) >= MOST_LABELS:
            return "too old"
        self.rows = np.insert(self.rows, last, (*answer, label), axis=0)[-MOST_LABELS:]
        return "added"

    def measure(self, period: Period, end: float) -> Period:
        """The period with the figures that its labels give. The next one begins at image `end`."""
        rows = self.rows[slice(*self._places(period.since, end))]
        latest = dict(zip(COLUMNS, rows[-MEASURING_LABELS:].T, strict=True))
        count = len(latest["label"])
        if not count or not _is_random_sample(latest):
            return replace(period, labels=count, labels_skewed=count > 0, measured=None, gain=None)
        answers = latest["answer" if period.reverted_at is None else "saved_answer"]
        measured = running_accuracy(int((answers == latest["label"]).sum()), count)
        gain = _gain(dict(zip(COLUMNS, rows.T, strict=True)), period)
        return replace(period, labels=count, labels_skewed=False, measured=measured, gain=gain)

    def _places(self, since: int, end: float) -> tuple[int, int]:
        first, last = np.searchsorted(self.rows[:, COLUMNS.index("number")], (since, end))
        return int(first), int(last)


def _is_random_sample(labelled: dict[str, np.ndarray]) -> bool:
    """Whether the labelled answers are like those just before them, in class and in confidence.

    That finds labels of only the mistakes, the unsure answers or one class. It allows labels that
    come in bursts while the stream changes.
    """
    if len(labelled["label"]) < 2:
        return True
    answers, certainty = (
        np.concatenate([labelled[name], labelled[f"earlier_{name}"]])
        for name in ("answer", "certainty")
    )
    is_labelled = np.arange(len(answers)) < len(labelled["label"])
    return looks_random(is_labelled, answers, certainty.astype(float))


def _gain(labelled: dict[str, np.ndarray], period: Period) -> Gain:
    """Only a changed answer can be won or lost, and the share of those is known without labels."""
    changed = np.flatnonzero(labelled["answer"] != labelled["saved_answer"])[-COMPARING_LABELS:]
    share = max(period.changed_answers, len(changed)) / max(period.method_answers, len(changed), 1)
    if not len(changed):
        return Gain(0, -share, share)
    won, lost = (
        int((labelled[name] == labelled["label"])[changed].sum())
        for name in ("answer", "saved_answer")
    )
    return running_gain(won, lost, len(changed)).scaled(share)
