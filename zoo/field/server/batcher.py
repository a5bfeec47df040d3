"""Gather concurrent requests into batches, on one thread."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import numpy as np

LARGEST_BATCH = 64
PATIENCE = 0.25
SHORTEST_GAP_SECONDS = 0.01
LONGEST_GAP_SECONDS = 0.1
"""A pass has a fixed cost, so it waits for the clients that it has just answered: for each, this
share of the time that took, within these bounds."""
LEAST_WAIT_SECONDS = 0.03
"""In all it waits up to this long, or as long as the batch took. A quick device ends a batch sooner
than its clients can be answered and heard again."""

Answer = dict[str, Any]
Classify = Callable[[np.ndarray, Sequence[str]], Sequence[Answer | Exception]]
"""From images and the stream of each, to each one's answer or error."""


class Batcher:
    """A batch is whatever came while the last one ran, or just after. A lone client never waits."""

    def __init__(self, classify: Classify) -> None:
        self._classify, self._worked = classify, 0.0
        self._began: float | None = None
        self._waiting = SimpleQueue[tuple[np.ndarray, str, Future[Answer]] | None]()
        self._thread = Thread(target=self._work, name="zoo-batcher", daemon=True)
        self._thread.start()

    @property
    def busy_seconds(self) -> float:
        """The time that batches have taken, with the one that is running."""
        began = self._began
        return self._worked + (0 if began is None else time.monotonic() - began)

    def submit(self, pixels: np.ndarray, stream: str) -> Future[Answer]:
        """Queue one decoded image. The caller bounds how many wait."""
        self._waiting.put((pixels, stream, future := Future[Answer]()))
        return future

    def close(self) -> None:
        """Finish what waits, and stop."""
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        is_open, expected, gap, deadline = True, 0, 0.0, 0.0
        while is_open:
            taken = [self._waiting.get()]
            with suppress(Empty):
                while taken[-1] and len(taken) < LARGEST_BATCH:
                    patience = min(gap, deadline - time.monotonic()) if len(taken) < expected else 0
                    taken.append(self._waiting.get(timeout=max(patience, 0)))
            is_open, began = all(taken), time.monotonic()
            if wanted := [one for one in taken if one and one[2].set_running_or_notify_cancel()]:
                self._began = began
                self._answer(*zip(*wanted, strict=True))
                self._worked, self._began = self.busy_seconds, None
            expected, took = len(taken) + self._waiting.qsize(), time.monotonic() - began
            gap = min(max(PATIENCE * took, SHORTEST_GAP_SECONDS), LONGEST_GAP_SECONDS)
            deadline = began + took + max(took, LEAST_WAIT_SECONDS)

    def _answer(
        self,
        images: Sequence[np.ndarray],
        streams: Sequence[str],
        futures: Sequence[Future[Answer]],
    ) -> None:
        try:
            answers = self._classify(np.stack(images), streams)
        except Exception as error:  # Its requests fail, and the server goes on.
            answers = [error] * len(futures)
        for future, answer in zip(futures, answers, strict=True):
            if isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)
