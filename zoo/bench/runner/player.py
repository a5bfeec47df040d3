"""Give a method its stream, with checkpoints from which another process can go on.

A checkpoint holds the method's state before some batch, and the predictions up to a few batches
later. Going on, those batches are played again and must come out as they did. So a `state_dict`
that lacks something, like a damaged file, costs a new start and not a wrong result.
"""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from pickle import PicklingError
from typing import Any

import torch
from torch import Tensor

from zoo.bench.runner.checkpoints import Checkpoints
from zoo.bench.runner.cost import Cost
from zoo.bench.runner.predictions import KeptLogits, Predictions, Tally
from zoo.core.contracts.batch import Batch
from zoo.core.contracts.method import Method, Target
from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError
from zoo.core.progress import Task, note
from zoo.engine.session import Session
from zoo.engine.steps import implements

REPLAYED_BATCHES = 3
CPU_TOLERANCE, DEVICE_TOLERANCE = 1e-5, 0.02
"""Of a replayed confidence, and the share of images that may exceed it. Some of a GPU's kernels
add in no fixed order, and in half precision."""


@dataclass(frozen=True)
class Played:
    """A method at the end of its stream."""

    session: Session
    predictions: Predictions
    seconds: float
    memory: int | None


@dataclass(kw_only=True)
class Player:
    """One method on one stream. The caller seeds torch."""

    method: Method
    model: Model
    calibration: Mapping[str, Tensor]
    target: Target
    stream: Batch
    batch_size: int
    task: Task
    checkpoints: Checkpoints | None = None
    kept: KeptLogits | None = None

    def __post_init__(self) -> None:
        # Made before the measuring begins, as they are no cost of the method's.
        self._tally = Tally(self.model.classes, len(self.stream), self.model.device)
        self._cost = Cost(self.model.device)

    def play(self) -> Played:
        """Go on from the checkpoint or else start, fit and predict."""
        with self._cost:
            with self._cost.paused():
                resumed = self._resume()
            self._session = resumed or self._start(self.target)
            batches = self.stream[self._tally.done :].split(self.batch_size)
            while (left := len(self.stream) - self._tally.done) > 0:
                is_worth_it = left > REPLAYED_BATCHES * self.batch_size
                if self.checkpoints and self.checkpoints.is_due and is_worth_it:
                    self._checkpoint(self.checkpoints, islice(batches, REPLAYED_BATCHES))
                else:
                    self._step(next(batches))
            self._session.require_finite()
        predictions = self._tally.predictions()
        return Played(self._session, predictions, self._cost.seconds, self._cost.bytes)

    def _start(self, target: Target | None) -> Session:
        return Session(self.method, self.model, self.calibration, target)

    def _step(self, batch: Batch) -> None:
        if self.kept and self.kept.is_full:
            with self._pause():
                self.kept.write()
        logits = self._session.predict(batch)
        self._tally.add(logits)
        if self.kept:
            self.kept.add(logits)
        self.task.advance(len(batch))

    def _pause(self) -> AbstractContextManager[None]:
        """Stop measuring, once the device has finished the steps that it was given."""
        self._session.require_finite()
        return self._cost.paused()

    def _checkpoint(self, checkpoints: Checkpoints, batches: Iterable[Batch]) -> None:
        first = self._tally.done
        with self._pause():
            progress: dict[str, Any] = {
                "first": first,
                "generators": _generators(self.model.device),
            }
            try:
                checkpoints.write_state(first, self._session.state())
            except (ZooError, PicklingError, TypeError, AttributeError) as error:
                note(f"If it is stopped, {self.task.description} will start again. {error}")
                self.checkpoints = None
                return
        for batch in batches:
            self._step(batch)
        with self._pause():
            if self.kept:
                self.kept.write()
            progress |= {
                "done": self._tally.done,
                "predictions": self._tally.so_far(),
                "counters": _counters(self._session),
                "seconds": self._cost.seconds,
                "bytes": self._cost.bytes,
            }
            checkpoints.write_progress(progress, self._tally.done / len(self.stream))

    def _resume(self) -> Session | None:
        """The method as the checkpoint left it, with the tally and the cost taken up."""
        if not (self.checkpoints and self.checkpoints.exists()):
            return None
        progress, title = self.checkpoints.progress(), self.task.description
        if progress is None or (self.kept and not self.kept.are_written(progress["done"])):
            note(f"Starting {title} again: its checkpoint is damaged")
            self.checkpoints.clear()
            return None
        # The default state is every attribute, so it holds the fit too, which may have taken hours.
        # A method's own holds only what the stream changed.
        is_whole = not implements(self.method, "state_dict")
        seeded = _generators(self.model.device)
        for target in [None, self.target] if is_whole else [self.target]:
            if session := self._replay(self.checkpoints, progress, target):
                done = progress["done"]
                self._tally.go_on_from(*progress["predictions"])
                self._cost.add(progress["seconds"], progress["bytes"])
                if self.kept:
                    self.kept.go_on_from(done)
                self.task.skip(done)
                note(f"Resuming {title} after {done:,} of {len(self.stream):,} images")
                return session
            _set_generators(seeded, self.model.device)
        note(f"Starting {title} again: it does not go on as before from its state")
        self.checkpoints.clear()
        self.checkpoints = None
        return None

    def _replay(
        self, checkpoints: Checkpoints, progress: Mapping[str, Any], target: Target | None
    ) -> Session | None:
        """The restored method, if it repeats the checkpoint's last batches."""
        images, device = slice(progress["first"], progress["done"]), self.model.device
        again = Tally(self.model.classes, images.stop - images.start, device)
        try:
            session = self._start(target)
            session.restore(checkpoints.state(images.start))
            _set_generators(progress["generators"], device)
            for batch in self.stream[images].split(self.batch_size):
                again.add(session.predict(batch))
        except (torch.OutOfMemoryError, OSError):  # Another try may succeed from this very state.
            raise
        except Exception:  # A state that lacks something shows as any error.
            return None
        tolerance = CPU_TOLERANCE if device.type == "cpu" else DEVICE_TOLERANCE
        classes, confidences = again.so_far()
        earlier_classes, earlier_confidences = (own[:, images] for own in progress["predictions"])
        same = (classes == earlier_classes) & (
            (confidences - earlier_confidences).abs() <= tolerance
        )
        repeats = (~same).float().mean().item() <= tolerance
        return session if repeats and _counters(session) == progress["counters"] else None


def _counters(session: Session) -> dict[str, int]:
    """The method's whole numbers. One that was lost may change no prediction until much later."""
    attributes = vars(session.method).items()
    return {name: int(value) for name, value in attributes if isinstance(value, int)}


def _generators(device: torch.device) -> list[Tensor]:
    """The states of torch's random generators: the CPU's, and the device's if it is another."""
    states = [torch.get_rng_state()]
    if device.type in ("cuda", "mps"):
        states.append(torch.get_device_module(device).get_rng_state(device))
    return states


def _set_generators(states: list[Tensor], device: torch.device) -> None:
    torch.set_rng_state(states[0].cpu())
    for state in states[1:]:
        torch.get_device_module(device).set_rng_state(state.cpu(), device)
