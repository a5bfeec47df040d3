"""What a stream shows without labels: an alarm on every image, and estimates on request."""

from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import Any, Protocol, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.model import Logits
from zoo.core.contracts.monitor import Monitor, Report
from zoo.core.contracts.stores import FrozenModel
from zoo.core.defaults import ALARM, ESTIMATOR
from zoo.data.activations import Activations
from zoo.data.feed import to_device
from zoo.data.images import GivenPixels, Images
from zoo.engine.calibration import Calibrations
from zoo.engine.preparation import parse_component
from zoo.engine.scoring.intervals import Interval
from zoo.field.status import NOT_YET
from zoo.field.stream.one_batch import OneBatch

FIRST_WINDOW = 30
WINDOW = 256
"""An estimate is of the latest scenes, and is renewed when half as many more have come."""
SHOWN_IMAGES = 12


class Alarm(Protocol):
    """The monitor ALARM, with what it offers beyond its contract."""

    since: int
    drift: float
    new_scenes: list[int]

    def observe(self, batch: Batch, logits: Logits) -> None: ...
    def report(self) -> Report: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Estimate:
    """Values for these fields of `Status`."""

    estimated: Interval | None = None
    cannot_tell: str | None = NOT_YET
    unfamiliar: float | None = None
    unfamiliar_images: tuple[Image.Image, ...] = field(default=(), repr=False)


def batch_of(pixels: Tensor, frozen: FrozenModel) -> Batch:
    """For uint8 (N, size, size, 3) images."""
    index, held = np.arange(len(pixels)), GivenPixels(to_device(pixels, frozen.model.device))
    return Batch(Images.plain(held, index), index, frozen)


class Monitors:
    """The alarm and the estimator of one model, which its streams share."""

    def __init__(self, calibrations: Calibrations) -> None:
        self._model, self._calibrations = calibrations.model, calibrations
        self._alarm = parse_component(Monitor, ALARM, "")
        entry = f"{{use: '{ESTIMATOR}', in_order: true, strict: true}}"
        self._estimator = parse_component(Monitor, entry, "")
        self._for_alarm = calibrations.of(self._alarm)
        self._lock = Lock()

    @cached_property
    def _for_estimator(self) -> dict[str, Tensor]:
        """A model with no reference reads its source for this, which need not delay the start."""
        return self._calibrations.of(self._estimator)

    def new_alarm(self) -> Alarm | None:
        """None if the model has neither a reference nor a source."""
        if not self._for_alarm:
            return None
        return cast(Alarm, self._alarm.begin(self._model, self._for_alarm))

    def estimate(self, pixels: Tensor, features: Tensor, logits: Tensor | None = None) -> Estimate:
        """Of these answers, or else the saved model's. It may take passes through that model."""
        device = self._model.device
        batch = batch_of(pixels, OneBatch(Activations(self._model), to_device(features, device)))
        with self._lock:  # Estimates take turns, as they share the source's activations.
            estimator = self._estimator.begin(self._model, self._for_estimator)
            given = batch.logits if logits is None else {"class": to_device(logits, device)}
            estimator.observe(batch, given)
            report = estimator.report()
        estimated, marks = None, report.unfamiliar
        if report.accuracy is not None and report.low is not None and report.high is not None:
            estimated = Interval(float(report.accuracy), float(report.low), float(report.high))
        if marks is None:
            return Estimate(estimated, report.cannot_tell)
        shown = tuple(map(Image.fromarray, pixels.numpy()[marks][-SHOWN_IMAGES:]))
        return Estimate(estimated, report.cannot_tell, float(marks.mean()), shown)


class Window:
    """The latest scenes that one model answered under one appearance, and their estimate."""

    def __init__(self) -> None:
        self._scenes = deque[tuple[Tensor, ...]](maxlen=WINDOW)
        self._until_due = FIRST_WINDOW
        self.estimate = Estimate()

    def unestimated(self) -> "Window":
        """The same scenes, whose estimate is to be made anew."""
        window = Window()
        window._scenes.extend(self._scenes)
        window._until_due -= len(self._scenes)
        return window

    @property
    def is_due(self) -> bool:
        """Whether the estimate should be renewed."""
        return self._until_due <= 0

    def add(self, scenes: list[int], pixels: Tensor, features: Tensor, logits: Tensor) -> None:
        """Keep these rows of a batch."""
        scenes = scenes[-WINDOW:]
        columns = pixels.cpu(), features.cpu(), logits.float().cpu()
        # Copies, or one row would keep its whole batch in memory.
        self._scenes.extend(tuple(column[at].clone() for column in columns) for at in scenes)
        self._until_due -= len(scenes)

    def take(self) -> tuple[Tensor, ...]:
        """A copy of what `Monitors.estimate` needs, so that the stream can go on meanwhile."""
        self._until_due = len(self._scenes) // 2
        return tuple(map(torch.stack, zip(*self._scenes, strict=True)))


class Watch:
    """A stream's alarm, if it can have one, and its window."""

    def __init__(self, alarm: Alarm | None) -> None:
        self._alarm, self.window = alarm, Window()
        self.images = 0
        self._unseen = 0
        """How many images came before the alarm began, from a state that was saved with none."""
        self._read_alarm()

    def observe(self, pixels: Tensor, batch: Batch, logits: Logits) -> bool:
        """Take in the next images and their answers. Returns whether a new period has begun."""
        before, scenes = (self.shifted, self.since), list(range(len(batch)))
        if self._alarm:
            self._alarm.observe(batch, logits)
            self._read_alarm()
            scenes = [at for at in self._alarm.new_scenes if self.images + at >= self.since]
        if has_changed := before != (self.shifted, self.since):
            self.window = Window()
        self.window.add(scenes, pixels, batch.features, logits["class"])
        self.images += len(batch)
        return has_changed

    def _read_alarm(self) -> None:
        self.shifted: bool | None = None
        self.changes: tuple[str, ...] = ()
        self.drift: float | None = None
        self.since = 0
        if alarm := self._alarm:
            report = alarm.report()
            self.shifted, self.changes = report.level != "none", tuple(report.changes or ())
            self.drift = float(alarm.drift)
            self.since = self._unseen + int(alarm.since) if self.shifted or alarm.since else 0

    def state(self) -> dict[str, Any]:
        """The alarm and the latest estimate. The window fills again."""
        estimate = self.window.estimate
        return {
            "images": self.images,
            "unseen": self._unseen,
            "alarm": self._alarm and self._alarm.state_dict(),
            "estimated": estimate.estimated and list(vars(estimate.estimated).values()),
            "cannot_tell": estimate.cannot_tell,
            "unfamiliar": estimate.unfamiliar,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Go on from what `state` returned."""
        self.images = self._unseen = saved["images"]
        if self._alarm and saved["alarm"]:
            self._alarm.load_state_dict(saved["alarm"])
            self._unseen = saved["unseen"]
        self._read_alarm()
        estimated = saved["estimated"] and Interval(*saved["estimated"])
        reason = None if estimated else saved["cannot_tell"] or NOT_YET
        self.window.estimate = Estimate(estimated, reason, saved["unfamiliar"])
