"""Answer a stream's images with its method or, where labels show that to do harm, without it."""

import secrets
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from math import inf
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.model import Logits
from zoo.core.device import seeded
from zoo.engine.scoring.intervals import Interval
from zoo.engine.session import Session
from zoo.field.status import Moment, Period, Status, StreamRecord
from zoo.field.stream.answer_id import AnswerId, certainties
from zoo.field.stream.history import with_moment
from zoo.field.stream.late_labels import LabelResult, LateLabels
from zoo.field.stream.watch import Alarm, Watch, Window

MOST_PERIODS = 100
DATED_BATCHES = 1000
"""The alarm notices a change late, so the times of this many batches are kept to date it."""
REVERTED = "answering with the saved model, as labels showed that adapting did harm"
PAST = TypeAdapter(tuple[tuple[Moment, ...], tuple[Period, ...]])


class Answers(dict[str, Tensor]):
    """Each head's (N, classes) logits. `ids` has each answer's id, for `Adapter.label`."""

    ids: list[str]


class Stream:
    """The caller holds a lock around every method. Any thread may read `record`."""

    def __init__(self, name: str, new_session: Callable[[], Session], alarm: Alarm | None) -> None:
        self._name, self._new_session = name, new_session
        self.token = secrets.randbits(48)
        self.session, self.watch, self._labels = new_session(), Watch(alarm), LateLabels()
        self._batches, self._action = 0, "nothing"
        self._last_answer: list[int] = []
        self._arrivals = deque[tuple[int, float]](maxlen=DATED_BATCHES)
        """The number of each batch's first image, and its time."""
        self._history: tuple[Moment, ...] = ()
        self._periods = [Period(since=0, time=time.time(), shifted=self.watch.shifted)]
        self.publish()

    @property
    def _is_reverted(self) -> bool:
        return self._periods[-1].reverted_at is not None

    def answer(self, pixels: Tensor, batch: Batch, device: torch.device) -> Answers:
        """Classify the next images, adapt to them, and watch them."""
        first, was_reverted = self.watch.images, self._is_reverted
        with seeded(self._batches, device):
            answers = Answers(batch.logits if was_reverted else self.session.predict(batch))
            self._batches += 1
            self.session.require_finite()
            self._action = self.session.method.current_action()
            has_changed = self.watch.observe(pixels, batch, answers)
            ids = self._ids(first, answers, batch.logits)
        self._arrivals.append((first, time.time()))
        if has_changed:
            self._begin_period()
        if has_changed and was_reverted:
            self.session, self._action = self._new_session(), "nothing"
        period = self._periods[-1]
        given = [] if was_reverted else [one for one in ids if one.number >= period.since]
        changed = sum(one.answer != one.saved_answer for one in given)
        self._periods[-1] = replace(
            period,
            changes=self.watch.changes,
            method_answers=period.method_answers + len(given),
            changed_answers=period.changed_answers + changed,
        )
        self.publish()
        answers.ids = list(map(str, ids))
        return answers

    def _ids(self, first: int, served: Logits, saved: Logits) -> list[AnswerId]:
        logits, ids = served["class"], []
        columns = saved["class"].argmax(1), logits.argmax(1), certainties(logits)
        for number, (saved_answer, *own) in enumerate(torch.stack(columns, 1).tolist(), first):
            ids.append(AnswerId(self.token, number, saved_answer, *own, *self._last_answer or own))
            self._last_answer = own
        return ids

    def _begin_period(self) -> None:
        """End the old figures. Labels of the images since the change move to the new period."""
        since = self.watch.since
        began = [at for first, at in self._arrivals if first <= since] or [self._arrivals[0][1]]
        self._periods = [one for one in self._periods if one.since < since][1 - MOST_PERIODS :]
        self._periods.append(Period(since=since, time=began[-1], shifted=self.watch.shifted))
        for place in range(len(self._periods))[-2:]:
            self._measure(place)

    def label(self, answer: AnswerId, label: int) -> LabelResult:
        """Measure the answer's period again, and judge the method."""
        place = bisect_right(self._periods, answer.number, key=lambda period: period.since) - 1
        result = self._labels.add(answer, label) if place >= 0 else "too old"
        if result in ("added", "corrected"):
            self._measure(place)
            self._judge(may_resume=result == "corrected")
            self.publish()
        return result

    def _measure(self, place: int) -> None:
        ends = [*(period.since for period in self._periods[1:]), inf]
        self._periods[place] = self._labels.measure(self._periods[place], ends[place])

    def _judge(self, *, may_resume: bool) -> None:
        """Harm stays shown while more labels come. Only a corrected label can take it back."""
        period, does_harm = self._periods[-1], self._is_harm_shown()
        if does_harm != self._is_reverted and (does_harm or may_resume):
            self._periods[-1] = replace(period, reverted_at=time.time() if does_harm else None)
            self._measure(-1)
            self.watch.window = self.watch.window.unestimated() if does_harm else Window()

    def _is_harm_shown(self) -> bool:
        """By this period's labels or, unless they favour the method, by all since it began.

        Periods may be too short for a verdict, or be over before their labels come.
        """
        *earlier, current = self._periods
        own = current.gain
        if own and (own.high < 0 or own.value > 0):
            return own.high < 0
        earlier = list(takewhile(lambda period: period.reverted_at is None, reversed(earlier)))
        if not earlier:
            return False
        whole = replace(
            earlier[-1],
            method_answers=sum(period.method_answers for period in (*earlier, current)),
            changed_answers=sum(period.changed_answers for period in (*earlier, current)),
        )
        gain = self._labels.measure(whole, inf).gain
        return gain is not None and gain.high < 0

    def publish(self) -> None:
        """Replace `record` with what is known now."""
        watch, period = self.watch, self._periods[-1]
        is_dated = bool(period.shifted or period.since)
        status = Status(
            stream=self._name,
            images=watch.images,
            shifted=watch.shifted,
            changes=watch.changes,
            since=period.since if is_dated else None,
            since_time=period.time if is_dated else None,
            drift=watch.drift,
            **vars(watch.window.estimate),
            **_running_figure(watch.window.estimate.estimated, period.measured),
            measured=period.measured,
            labels=period.labels,
            labels_skewed=period.labels_skewed,
            gain=period.gain,
            reverted=self._is_reverted,
            action=REVERTED if self._is_reverted else self._action,
        )
        if status.images:
            self._history = with_moment(self._history, status, time.time())
        self.record = StreamRecord(status, self._history, tuple(self._periods))

    def state(self) -> dict[str, Any]:
        """Its keys are a stored format."""
        return self.session.state() | {
            "batches": self._batches,
            "action": self._action,
            "watch": self.watch.state(),
            "token": self.token,
            "labels": torch.from_numpy(self._labels.rows),
            "past": PAST.dump_json((self._history, tuple(self._periods))).decode(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Go on from what `state` returned. Formats 1 and 2 had no labels and no past."""
        self.session.restore(saved)
        self._batches, self._action = saved["batches"], saved["action"]
        self.watch.restore(saved["watch"])
        if "past" in saved:
            self.token, self._labels.rows = saved["token"], saved["labels"].cpu().numpy()
            self._history, periods = PAST.validate_json(saved["past"])
            self._periods = list(periods)
        if self.watch.since > self._periods[-1].since:  # Format 2 had an alarm, but no dates.
            self._arrivals.append((self.watch.images, time.time()))
            self._begin_period()
        self._periods[-1] = replace(self._periods[-1], shifted=self.watch.shifted)
        self.publish()


def _running_figure(estimated: Interval | None, measured: Interval | None) -> dict[str, Any]:
    """One of the two, never a blend: the estimate must not weaken what the labels guarantee."""
    basis, figure = "estimate", estimated
    if measured and not (
        estimated
        and estimated.high - estimated.low < measured.high - measured.low
        and measured.low <= estimated.value <= measured.high
    ):
        basis, figure = "labels", measured
    if figure is None:
        return {}
    return {"accuracy": figure.value, "low": figure.low, "high": figure.high, "basis": basis}
