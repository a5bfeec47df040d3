"""Adapt inside a serving loop."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from threading import RLock

import torch

from zoo.core import defaults
from zoo.core.contracts.method import Method, Target
from zoo.core.contracts.model import Logits, Model
from zoo.core.contracts.resize import Resize
from zoo.core.device import full_precision, seeded
from zoo.core.errors import ZooError
from zoo.core.identity import digest
from zoo.data.activations import Activations
from zoo.data.given import GivenImage, given_pixels
from zoo.data.tensor_files import weights_digest
from zoo.engine.preparation import frozen_copy, parse_component, refuse_unfit
from zoo.engine.session import Session
from zoo.engine.state_file import read_state, write_state
from zoo.engine.steps import adapts_online
from zoo.field.source import SourceFolder, SourceSample, calibrations_of
from zoo.field.watch import Monitors, Status, Watch, batch_of


class Adapter:
    """Classifies images as they come, adapts to them, and watches them. Threads may share one.

    `source` holds the images that the model was trained on. Some methods need none, but the alarm
    does. `on_change` gets the status whenever `shifted`, `changes` or `action` has changed. With
    `background`, refits run on another thread: no call waits for one, but answers then depend on
    timing.
    """

    def __init__(
        self,
        model: Model,
        source: str | Path | None = None,
        *,
        method: str | Method = defaults.STREAM_METHOD,
        device: str | None = None,
        skip_unreadable: bool = False,
        class_from: str | None = None,
        on_change: Callable[[Status], object] | None = None,
        background: bool = False,
    ) -> None:
        self._options = options = parse_component(Method, method, "method")
        self._on_change, self._lock = on_change, RLock()
        self._background = ThreadPoolExecutor(1, "zoo-refit") if background else None
        with full_precision(model.device):
            refuse_unfit(options, model, source)
            if not adapts_online(options):
                raise ZooError("This method needs labels, or the whole target. Use zoo.adapt.")
            self._source = frozen_copy(model, device)
        frozen = self._source.model
        self._device, self._resize = frozen.device, Resize.of(frozen)
        sample = None
        if source is not None:
            folder = SourceFolder(
                source, model, device, skip_unreadable=skip_unreadable, class_from=class_from
            )
            sample = SourceSample(folder, Activations(frozen))
        calibrations = calibrations_of(frozen, sample)
        with full_precision(self._device):
            self._calibration = calibrations.of(options)
        self._monitors = Monitors(calibrations)
        self._owner = digest(weights_digest(model), type(options).__qualname__)
        self.reset()

    def __call__(self, images: GivenImage | Sequence[GivenImage]) -> Logits:
        """Each head's (N, classes) logits, for one image or a batch.

        An image is a Pillow image, a path, an RGB array, or a uint8 tensor. These are resized for
        the model. A float tensor must already be (3, size, size), and in [0, 1].
        """
        with torch.inference_mode(False):
            pixels = given_pixels(images, self._resize)
        with self._lock:
            before = self._watch.status
            with seeded(self._batches, self._device):
                batch = batch_of(pixels, self._source)
                try:
                    logits = self._session.predict(batch)
                finally:
                    self._source.forget()
                self._batches += 1
                self._session.require_finite()
                self._watch.observe(pixels, batch, logits, self._session.method.current_action())
            if self._on_change and _state_of(now := self._watch.status) != _state_of(before):
                self._on_change(now)
        return logits

    def status(self, *, estimate: bool = True) -> Status:
        """What is known of the stream now.

        When the estimates are out of date it renews them, which takes a few passes over the latest
        images, though other threads go on. With `estimate=False` it never waits.
        """
        if estimate and self._watch.is_estimate_due:
            with full_precision(self._device):
                with self._lock:
                    watch = self._watch
                    if not watch.is_estimate_due:  # Another thread was first.
                        return watch.status
                    work = watch.begin_estimate(self._adapted)
                work.compute()
                with self._lock:
                    watch.accept(work)
        return self._watch.status

    def reset(self) -> None:
        """Forget the stream."""
        with self._lock:
            (self._session, self._watch), self._batches = self._fresh(), 0

    def explain(self) -> str:
        """What the method has decided so far, if it says."""
        with self._lock:
            return self._session.method.explain()

    def save(self, path: str | Path) -> None:
        """Write the state, which may include recent images. Calls wait only while it is copied."""
        with self._lock, torch.inference_mode(False):
            stream = {"batches": self._batches, "watch": self._watch.state()}
            content = deepcopy(self._session.state() | stream)
        write_state(path, self._options, self._owner, content)

    def load(self, path: str | Path) -> None:
        """Go on from a state that an adapter with this model, method and options saved."""
        with self._lock, full_precision(self._device):
            saved = read_state(Path(path).expanduser(), self._options, self._owner, self._device)
            session, watch = self._fresh()
            session.restore(saved)
            if saved["watch"]:
                watch.restore(saved["watch"])
            self._session, self._watch, self._batches = session, watch, saved["batches"]

    def _fresh(self) -> tuple[Session, Watch]:
        with seeded(0, self._device):
            target = Target(background=self._background)
            session = Session(self._options, self._source.model, self._calibration, target)
            return session, Watch(self._monitors)

    def _adapted(self) -> Model | None:
        with suppress(ZooError):  # Not every method's state is a model.
            return self._session.export()
        return None


def _state_of(status: Status) -> tuple[object, ...]:
    return status.shifted, status.since, status.changes, status.action
