"""The adapter with the threads around it: one classifies, and the others do chores."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event, Thread

import numpy as np
import torch

from zoo.core.contracts.model import Model
from zoo.core.contracts.resize import Resize
from zoo.core.device import release_freed_memory
from zoo.core.progress import note
from zoo.data.images import to_float
from zoo.field.adapter import Adapter
from zoo.field.server.batcher import Answer, Batcher
from zoo.field.server.metrics import Metrics
from zoo.field.server.state_keeper import StateKeeper
from zoo.field.watch import Status

TICK_SECONDS = 1.0
HISTORY = 3600
"""The page shows this many of the ticks at which something had changed."""
REST = 15
"""After a chore, its thread rests this many times as long, or until the server is idle or the
alarm changes."""
LONGEST_REST_SECONDS = 300
RELEASE_SECONDS = 5


def warm_up(adapter: Adapter, size: int) -> None:
    """Compile what a first call would, and forget that call."""
    adapter(torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0)))
    adapter.reset()


class Service:
    """`batcher` exists while `running`."""

    def __init__(self, adapter: Adapter, model: Model, keeper: StateKeeper | None) -> None:
        self.adapter, self.keeper = adapter, keeper
        self.classes, self.resize = model.classes, Resize.of(model)
        self.metrics = Metrics(lambda: self.status, keeper)
        self.history = deque[tuple[float, Status]](maxlen=HISTORY)
        self._stopping = Event()

    @property
    def status(self) -> Status:
        """Reading it never waits."""
        return self.adapter.status(estimate=False)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start the threads. At the end, finish what waits and save the state."""
        self.batcher = Batcher(self._classify)
        chores = (self._record, self.adapter.status, self._save)
        threads = [Thread(target=self._repeat, args=(chore,), daemon=True) for chore in chores]
        threads.append(Thread(target=self._release_memory, daemon=True))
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

    def _classify(self, pixels: np.ndarray) -> list[Answer]:
        before = self.status
        logits = self.adapter(to_float(torch.from_numpy(pixels)))
        self.metrics.batch_images.observe(len(pixels))
        if (now := self.status).shifted != before.shifted:
            how = ", ".join(now.changes) or "different" if now.shifted else "like the source's"
            note(f"Since image {now.since:,} the images look {how}.")
        answers: list[Answer] = [{} for _ in pixels]
        for head, scores in logits.items():
            confidences, winners = (t.tolist() for t in scores.float().softmax(1).max(1))
            title = "confidence" if head == "class" else f"{head}_confidence"
            for answer, winner, confidence in zip(answers, winners, confidences, strict=True):
                answer |= {head: self.classes[head][winner], title: confidence}
        return answers

    def _record(self) -> None:
        now = replace(self.status, unfamiliar_images=())
        if now.images and not (self.history and self.history[-1][1] == now):
            self.history.append((time.time(), now))

    def _save(self, *, is_last: bool = False) -> None:
        if self.keeper:
            self.keeper.save(self.adapter, is_last=is_last)

    def _release_memory(self) -> None:
        while not self._stopping.wait(RELEASE_SECONDS):
            release_freed_memory()

    def _repeat(self, chore: Callable[[], object]) -> None:
        rested, last = 0.0, self.status
        while not self._stopping.wait(TICK_SECONDS):
            before, last = last, self.status
            is_news = last.since != before.since or last.accuracy is None
            is_busy = (self.batcher.is_working or last.images != before.images) and not is_news
            if (began := time.monotonic()) < rested and is_busy:
                continue
            try:
                chore()
            except Exception as error:  # The answers matter more, so the server goes on.
                note(f"{chore.__name__.strip('_')} failed: {error}")
            rested = time.monotonic() + min(REST * (time.monotonic() - began), LONGEST_REST_SECONDS)
