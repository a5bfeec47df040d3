"""What an `Adapter` knows of its stream: an alarm on every image, and estimates on request."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, Protocol, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.model import Logits, Model
from zoo.core.contracts.monitor import Monitor, Report
from zoo.core.defaults import ALARM, ESTIMATOR, UNFAMILIAR
from zoo.data.activations import Activations
from zoo.data.feed import to_device
from zoo.data.images import GivenPixels, Images
from zoo.engine.calibration import Calibrations
from zoo.engine.preparation import parse_component
from zoo.field.inspection import FEWEST_SCENES

WINDOW = 256
"""Estimates are of this many of the latest scenes, and are renewed after at most as many."""
SHOWN_IMAGES = 12
ESTIMATES = ("accuracy", "low", "high", "unfamiliar")


@dataclass(frozen=True, kw_only=True)
class Status:
    """The facts of an adapter's stream, as they are now. A field is None where it is not known."""

    images: int = 0
    """How many have come."""
    shifted: bool | None = None
    """Whether the images look different from the source's. It takes a source to know."""
    changes: tuple[str, ...] = ()
    """How they differ, in plain words such as "darker"."""
    since: int | None = None
    """How many images came before the shift began, or before the last one ended."""
    drift: float | None = None
    """From 0 to 1: how far the latest images lie from the source's."""
    accuracy: float | None = None
    """An estimate for the latest answers of the head `class`."""
    low: float | None = None
    high: float | None = None
    """The ends of its 90% interval."""
    unfamiliar: float | None = None
    """The share of the latest images that resemble no class of the source."""
    unfamiliar_images: tuple[Image.Image, ...] = field(default=(), repr=False, compare=False)
    """The last few of them, as the model saw them."""
    action: str = "nothing"
    """What the method is doing about it."""


class Alarm(Protocol):
    """The monitor ALARM, with what it offers beyond its contract."""

    since: int
    drift: float
    new_scenes: list[int]

    def observe(self, batch: Batch, logits: Logits) -> None: ...
    def report(self) -> Report: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def batch_of(pixels: Tensor, activations: Activations) -> Batch:
    """For uint8 (N, size, size, 3) images."""
    index, held = np.arange(len(pixels)), GivenPixels(to_device(pixels, activations.model.device))
    return Batch(Images.plain(held, index), index, activations)


class Monitors:
    """Starts the monitors for one model. Each reads the source when it is first needed."""

    def __init__(self, calibrations: Calibrations) -> None:
        self.model, self._source = calibrations.model, calibrations
        self._calibrations: dict[str, dict[str, Tensor]] = {}
        self.lock = Lock()
        """Estimates take turns, as they share the source's activations."""

    def has(self, name: str) -> bool:
        """Whether the model's reference, or its source, has what this monitor reads."""
        return self._source.has(parse_component(Monitor, name, ""))

    def begin(self, name: str) -> Monitor:
        """A fresh instance."""
        monitor = parse_component(Monitor, name, "")
        if name not in self._calibrations:
            self._calibrations[name] = self._source.of(monitor)
        return monitor.begin(self.model, self._calibrations[name])


class Watch:
    """One stream. `status` is replaced whole, so any thread may read it."""

    def __init__(self, monitors: Monitors) -> None:
        self.monitors, self.status = monitors, Status()
        self.alarm = cast(Alarm, monitors.begin(ALARM)) if monitors.has(ALARM) else None
        self._read_alarm()
        self._window = deque[tuple[Tensor, Tensor]](maxlen=WINDOW)
        """The latest scenes since the alarm last changed, each with its answer's logits."""
        self._until_estimate = FEWEST_SCENES

    def observe(self, pixels: Tensor, batch: Batch, logits: Logits, action: str) -> None:
        """Take in the next images, and the answers that they got."""
        before, scenes = self.status, list(range(len(batch)))
        if self.alarm:
            self.alarm.observe(batch, logits)
            scenes = self.alarm.new_scenes
        self._read_alarm(images=before.images + len(batch), action=action)
        if (self.status.shifted, self.status.since) != (before.shifted, before.since):
            self._window.clear()
            self._until_estimate = FEWEST_SCENES
            unknown: dict[str, Any] = dict.fromkeys(ESTIMATES)
            self.status = replace(self.status, unfamiliar_images=(), **unknown)
            first = (self.alarm.since if self.alarm else 0) - before.images
            scenes = [place for place in scenes if place >= first]
        elif self.status.shifted and before.action == "nothing" != action:
            self._window.clear()  # Those answers came before the correction.
            self._until_estimate = FEWEST_SCENES
        scenes = scenes[-WINDOW:]
        kept = zip(pixels[scenes].cpu(), logits["class"][scenes].float().cpu(), strict=True)
        self._window.extend((image.clone(), scores.clone()) for image, scores in kept)
        self._until_estimate -= len(scenes)

    def _read_alarm(self, **facts: Any) -> None:
        if self.alarm:
            report = self.alarm.report()
            shifted = report.level != "none"
            facts |= {
                "shifted": shifted,
                "changes": tuple(report.changes or ()),
                "since": self.alarm.since if shifted or self.alarm.since else None,
                "drift": self.alarm.drift,
            }
        self.status = replace(self.status, **facts)

    @property
    def is_estimate_due(self) -> bool:
        """Whether the window has doubled since the last, or been replaced."""
        return self._until_estimate <= 0

    def begin_estimate(self, adapted: Callable[[], Model | None]) -> "Estimate":
        """A copy of all that an estimate needs, so that the stream can go on meanwhile."""
        self._until_estimate = len(self._window)
        pixels, logits = map(torch.stack, zip(*self._window, strict=True))
        is_adapting = self.status.action != "nothing"
        model = (adapted() or self.monitors.model) if is_adapting else None
        return Estimate(self.monitors, pixels, logits, model, self.status)

    def accept(self, estimate: "Estimate") -> None:
        """Publish it, unless the alarm has changed since it began."""
        then, now = estimate.began, self.status
        if (then.shifted, then.since) == (now.shifted, now.since):
            self.status = replace(now, **estimate.facts)

    def state(self) -> dict[str, Any]:
        """The alarm and the latest figures. The window fills again."""
        facts = {name: getattr(self.status, name) for name in ("images", "action", *ESTIMATES)}
        return {"alarm": self.alarm and self.alarm.state_dict(), "facts": facts}

    def restore(self, saved: dict[str, Any]) -> None:
        """Go on from what `state` returned."""
        if self.alarm and saved["alarm"]:
            self.alarm.load_state_dict(saved["alarm"])
        self._read_alarm(**saved["facts"])


@dataclass(frozen=True)
class Estimate:
    """The slow part of a status, which takes passes through the model."""

    monitors: Monitors
    pixels: Tensor
    logits: Tensor
    adapted: Model | None
    """The model whose features go with the logits, if the method is adapting."""
    began: Status
    facts: dict[str, Any] = field(default_factory=dict)
    """The result: values for fields of `Status`."""

    def compute(self) -> None:
        """Fill in `facts`."""
        with self.monitors.lock:
            self._estimate()

    def _estimate(self) -> None:
        batch = batch_of(self.pixels, Activations(self.monitors.model))
        if self.adapted:  # The source's rehearsal says nothing of another model's answers.
            estimator = parse_component(Monitor, ESTIMATOR, "").begin(self.adapted)
            estimator.observe(
                batch_of(self.pixels, Activations(self.adapted)), {"class": self.logits}
            )
        else:
            estimator = self.monitors.begin(ESTIMATOR)
            estimator.observe(batch, batch.logits)
        report = estimator.report()
        self.facts.update({name: float(getattr(report, name)) for name in ESTIMATES[:3]})
        if self.monitors.has(UNFAMILIAR):
            marker = self.monitors.begin(UNFAMILIAR)
            marker.observe(batch, batch.logits)
            marks = marker.report().unfamiliar
            assert marks is not None
            shown = self.pixels.numpy()[marks][-SHOWN_IMAGES:]
            self.facts["unfamiliar"] = float(marks.mean())
            self.facts["unfamiliar_images"] = tuple(map(Image.fromarray, shown))
