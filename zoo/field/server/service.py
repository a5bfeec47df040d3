"""The adapter with the threads around it: one classifies, and the others do chores."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from threading import Event, Thread

import numpy as np
import torch

from zoo.core.contracts.model import Model
from zoo.core.contracts.resize import Resize
from zoo.core.device import release_freed_memory
from zoo.core.progress import note_once
from zoo.field.adapter import Adapter
from zoo.field.server.batcher import Answer, Batcher
from zoo.field.server.metrics import Metrics
from zoo.field.server.state_keeper import StateKeeper
from zoo.field.status import NOT_YET
from zoo.field.stream.answer_id import UnknownError
from zoo.field.stream.stream import Answers

TICK_SECONDS = 1.0
RELEASE_SECONDS = 5
BUSY_RELEASE_SECONDS = 60
"""A busy server returns freed memory less often, as its next batch must fault that back in."""
BUSY_SHARE = 0.5
"""The server is busy if batches took more of the last tick than this."""
REST = 15
SHORTEST_REST_SECONDS = 30
LONGEST_REST_SECONDS = 300
"""After renewing its estimates, a busy server rests `REST` times as long as that took, within
these bounds. It makes the first estimate of a period at once."""


def warm_up(adapter: Adapter, size: int) -> None:
    """Compile what a first call would, and forget that call."""
    adapter(torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0)))
    adapter.reset()


class Service:
    """`batcher` exists while `running`."""

    def __init__(self, adapter: Adapter, model: Model, keeper: StateKeeper | None) -> None:
        self.adapter, self.keeper = adapter, keeper
        self.classes, self.resize = model.classes, Resize.of(model)
        self.metrics = Metrics(adapter, keeper)
        self._stopping = Event()
        self._last_tick = time.monotonic(), 0.0
        """Its time, and the batcher's `busy_seconds` then."""
        self._rested = time.monotonic() + SHORTEST_REST_SECONDS
        self._is_busy, self._released = False, time.monotonic()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start the threads. At the end, finish what waits and save the state."""
        self.batcher = Batcher(self._classify)
        chores = (
            (self._estimate, TICK_SECONDS),
            (self._save, TICK_SECONDS),
            (self._release_memory, RELEASE_SECONDS),
        )
        threads = [Thread(target=self._repeat, args=chore, daemon=True) for chore in chores]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            self.batcher.close()
            for thread in threads:
                thread.join()
            self._save(is_last=True)

    def _classify(self, pixels: np.ndarray, streams: Sequence[str]) -> list[Answer | Exception]:
        self.metrics.batch_images.observe(len(pixels))
        found = self.adapter.answer_streams(torch.from_numpy(pixels), streams)
        turns: dict[str, Iterator[Answer | Exception]] = {
            name: repeat(own) if isinstance(own, Exception) else iter(self._in_words(own))
            for name, own in found.items()
        }
        return [next(turns[name]) for name in streams]

    def _in_words(self, answers: Answers) -> list[Answer]:
        rows: list[Answer] = [{} for _ in answers.ids]
        for head, scores in answers.items():
            confidences, winners = (t.tolist() for t in scores.float().softmax(1).max(1))
            title = "confidence" if head == "class" else f"{head}_confidence"
            for row, winner, confidence in zip(rows, winners, confidences, strict=True):
                row |= {head: self.classes[head][winner], title: confidence}
        return [row | {"id": own} for row, own in zip(rows, answers.ids, strict=True)]

    def _estimate(self) -> None:
        (then, worked), began = self._last_tick, time.monotonic()
        self._is_busy = self.batcher.busy_seconds - worked > BUSY_SHARE * (began - then)
        may_renew = not self._is_busy or began > self._rested
        for name, record in self.adapter.records.items():
            if (may_renew or record.status.cannot_tell == NOT_YET) and not self._stopping.is_set():
                with suppress(UnknownError):  # It has just been forgotten.
                    self.adapter.status(name)
        now = time.monotonic()
        self._last_tick = now, self.batcher.busy_seconds
        if may_renew:
            rest = max(REST * (now - began), SHORTEST_REST_SECONDS)
            self._rested = now + min(rest, LONGEST_REST_SECONDS)

    def _release_memory(self) -> None:
        if not self._is_busy or time.monotonic() - self._released > BUSY_RELEASE_SECONDS:
            release_freed_memory()
            self._released = time.monotonic()

    def _save(self, *, is_last: bool = False) -> None:
        if self.keeper:
            self.keeper.save(self.adapter, is_last=is_last)

    def _repeat(self, chore: Callable[[], object], seconds: float) -> None:
        while not self._stopping.wait(seconds):
            try:
                chore()
            except Exception as error:  # The answers matter more, so the server goes on.
                note_once(f"The server's {chore.__name__.strip('_')} failed: {error}")
