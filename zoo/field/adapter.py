"""Adapt inside a serving loop."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from threading import RLock

import numpy as np
import torch
from torch import Tensor

from zoo.core import defaults
from zoo.core.contracts.method import Method, Target
from zoo.core.contracts.model import Model
from zoo.core.contracts.resize import Resize
from zoo.core.device import full_precision, seeded
from zoo.core.errors import ZooError, suggestion
from zoo.core.identity import digest
from zoo.data.activations import Activations
from zoo.data.given import GivenImage, given_pixels
from zoo.data.tensor_files import weights_digest
from zoo.engine.preparation import frozen_copy, parse_component, refuse_unfit
from zoo.engine.session import Session
from zoo.engine.state_file import read_state, write_state
from zoo.engine.steps import adapts_online
from zoo.field.source import SourceFolder, SourceSample, calibrations_of
from zoo.field.status import Status, StreamRecord
from zoo.field.stream.answer_id import AnswerId, UnknownError
from zoo.field.stream.late_labels import NO_CLASS, LabelResult
from zoo.field.stream.one_batch import OneBatch
from zoo.field.stream.stream import Answers, Stream
from zoo.field.stream.watch import Monitors, batch_of
from zoo.models.fast_layers.packed import with_packed_weights

LONGEST_NAME = 100


class TooManyStreamsError(ZooError):
    """A new stream would be one more than `max_streams`."""


class Adapter:
    """Classifies images as they come, adapts to them, and watches them. Threads may share one.

    A model with no reference needs `source`, the images that it was trained on, for the alarm.
    `on_change` gets a stream's status whenever `shifted`, `since`, `changes` or `action` has
    changed. With `background`, a method may learn on another thread: no call waits for that,
    but answers then depend on timing. Besides the unnamed stream there may be `max_streams` named
    ones, each with its own method's state, alarm and figures.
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
        max_streams: int = defaults.MAX_STREAMS,
    ) -> None:
        self._options = options = parse_component(Method, method, "method")
        self._on_change, self._max_streams, self._lock = on_change, max_streams, RLock()
        self._background = ThreadPoolExecutor(1, "zoo-refit") if background else None
        with full_precision(model.device):
            refuse_unfit(options, model, source)
            if not adapts_online(options):
                raise ZooError("This method needs labels, or the whole target. Use zoo.adapt.")
            self._model = frozen = frozen_copy(model, device).model
            self._frozen = Activations(with_packed_weights(frozen))
        self._device, self._resize = frozen.device, Resize.of(frozen)
        sample = None
        if source is not None:
            folder = SourceFolder(
                source, model, device, skip_unreadable=skip_unreadable, class_from=class_from
            )
            sample = SourceSample(folder, Activations(frozen))
        calibrations = calibrations_of(frozen, sample)
        with full_precision(self._device):
            self._calibration, self._monitors = calibrations.of(options), Monitors(calibrations)
        self._owner = digest(weights_digest(model), type(options).__qualname__)
        # It is replaced and never changed, so that it can be read without the lock.
        self._streams = {"": self._new_stream("")}

    def __call__(self, images: GivenImage | Sequence[GivenImage], *, stream: str = "") -> Answers:
        """Each head's (N, classes) logits, for one image or a batch. `.ids` has the answers' ids.

        An image is a Pillow image, a path, an RGB array, or a uint8 tensor. These are resized for
        the model. A float tensor must already be (3, size, size), and in [0, 1].
        """
        with torch.inference_mode(False):
            pixels = given_pixels(images, self._resize)
        answers = self.answer_streams(pixels, [stream] * len(pixels))[stream]
        if isinstance(answers, Exception):
            raise answers
        return answers

    def answer_streams(
        self, pixels: Tensor, names: Sequence[str]
    ) -> dict[str, Answers | Exception]:
        """For uint8 (N, size, size, 3) images and the stream of each: those streams' answers.

        They share one pass through the saved model, and one stream's error spares the others.
        """
        found: dict[str, Answers | Exception] = {}
        with self._lock, full_precision(self._device):
            batch = batch_of(pixels, OneBatch(self._frozen))
            try:
                for name in dict.fromkeys(names):
                    rows = np.flatnonzero([other == name for other in names])
                    own = pixels if len(rows) == len(pixels) else pixels[rows]
                    try:
                        stream = self._opened(name)
                        before = stream.record.status
                        found[name] = stream.answer(own, batch[rows], self._device)
                        self._tell_change(before, stream.record.status)
                    except Exception as error:
                        found[name] = error
            finally:
                self._frozen.forget()
        return found

    def label(self, id: str, label: str | int | None) -> LabelResult:
        """Give the true class of an earlier answer's image, or None if the model has no such class.

        Pick the answers to label at random. If labels show that adapting does harm, their stream
        returns to the saved model. A second label for an answer replaces the first.
        """
        answer, model = AnswerId.parse(id), self._model
        output = NO_CLASS if label is None else model.outputs_for([str(label)])[0]
        if output is None:
            hint = suggestion(str(label), model.classes["class"])
            raise ZooError(f"The model has no class '{label}'. {hint}")
        with self._lock:
            for stream in self._streams.values():
                if stream.token == answer.token:
                    before, result = stream.record.status, stream.label(answer, output)
                    self._tell_change(before, stream.record.status)
                    return result
        raise UnknownError(
            "That id is from another server or adapter, or from a stream that has been forgotten."
        )

    @property
    def records(self) -> dict[str, StreamRecord]:
        """Each stream's status and past, by its name. Reading it never waits."""
        return {name: stream.record for name, stream in self._streams.items()}

    def record(self, stream: str = "") -> StreamRecord:
        """Likewise, for one."""
        return self._stream(stream).record

    def status(self, stream: str = "", *, estimate: bool = True) -> Status:
        """What is known of the stream now.

        When the estimate is out of date it renews it, which takes a pass over the latest images,
        though other threads go on. With `estimate=False` it never waits.
        """
        own = self._stream(stream)
        if estimate and own.watch.window.is_due:
            with full_precision(self._device):
                with self._lock:
                    window = own.watch.window
                    if not window.is_due:  # Another thread was first.
                        return own.record.status
                    pixels, features, logits = window.take()
                    served = None if own.record.status.reverted else logits
                window.estimate = self._monitors.estimate(pixels, features, served)
            with self._lock:
                own.publish()
        return own.record.status

    def admit(self, stream: str) -> None:
        """Raise unless images of this stream would be taken. It never waits."""
        if stream in self._streams:
            return
        if not (isinstance(stream, str) and stream.isprintable() and len(stream) <= LONGEST_NAME):
            raise ZooError(f"A stream's name is at most {LONGEST_NAME} printable characters.")
        if len(self._streams) > self._max_streams:
            raise TooManyStreamsError(
                f"The limit of {self._max_streams} named streams is reached. "
                "Forget one, or raise `max_streams` (--max-streams)."
            )

    def reset(self, stream: str | None = None) -> None:
        """Forget this stream, or all of them."""
        with self._lock:
            forgotten = self._streams.values() if stream is None else [self._stream(stream)]
            kept = {name: own for name, own in self._streams.items() if own not in forgotten}
            self._streams = kept if "" in kept else {"": self._new_stream(""), **kept}

    def explain(self, stream: str = "") -> str:
        """What the method has decided so far, if it says."""
        with self._lock:
            own = self._stream(stream)
            if (status := own.record.status).reverted:
                return f"It is {status.action}."
            return own.session.method.explain()

    def save(self, path: str | Path) -> None:
        """Write the state, which may include recent images. Calls wait only while it is copied."""
        with self._lock, torch.inference_mode(False):
            streams = deepcopy({name: stream.state() for name, stream in self._streams.items()})
        write_state(path, self._owner, streams)

    def load(self, path: str | Path) -> None:
        """Go on from a state that an adapter with this model, method and options saved."""
        with self._lock, full_precision(self._device):
            saved = read_state(Path(path).expanduser(), self._options, self._owner, self._device)
            streams = {name: self._new_stream(name) for name in saved}
            for name, stream in streams.items():
                stream.restore(saved[name])
            self._streams = streams

    def _stream(self, name: str) -> Stream:
        if (stream := self._streams.get(name)) is None:
            raise UnknownError(f"No image has come for the stream '{name}'.")
        return stream

    def _opened(self, name: str) -> Stream:
        if name not in self._streams:
            self.admit(name)
            self._streams = self._streams | {name: self._new_stream(name)}
        return self._streams[name]

    def _new_stream(self, name: str) -> Stream:
        with full_precision(self._device):
            return Stream(name, self._new_session, self._monitors.new_alarm())

    def _new_session(self) -> Session:
        with seeded(0, self._device):
            target = Target(background=self._background)
            return Session(self._options, self._model, self._calibration, target)

    def _tell_change(self, before: Status, now: Status) -> None:
        watched = ("shifted", "since", "changes", "action")
        if self._on_change and any(getattr(now, name) != getattr(before, name) for name in watched):
            self._on_change(now)
