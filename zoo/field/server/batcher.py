"""Gather concurrent requests into batches, on one thread."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import numpy as np

LARGEST_BATCH = 64
PATIENCE = 0.25
"""It waits for the clients that it has just answered, for this share of the time that took."""
LONGEST_WAIT_SECONDS = 0.05

Answer = dict[str, Any]


class Batcher:
    """A batch is whatever came while the last one ran, or just after. A lone client never waits."""

    def __init__(self, classify: Callable[[np.ndarray], list[Answer]]) -> None:
        self._classify, self.is_working = classify, False
        self._waiting = SimpleQueue[tuple[np.ndarray, Future[Answer]] | None]()
        self._thread = Thread(target=self._work, name="zoo-batcher", daemon=True)
        self._thread.start()

    def submit(self, pixels: np.ndarray) -> Future[Answer]:
        """Queue one decoded image. The caller bounds how many wait."""
        self._waiting.put((pixels, future := Future[Answer]()))
        return future

    def close(self) -> None:
        """Finish what waits, and stop."""
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        is_open, expected, deadline = True, 0, 0.0
        while is_open:
            taken = [self._waiting.get()]
            with suppress(Empty):
                while len(taken) < LARGEST_BATCH:
                    patience = deadline - time.monotonic() if len(taken) < expected else 0
                    taken.append(self._waiting.get(timeout=max(patience, 0)))
            is_open, began = all(taken), time.monotonic()
            if wanted := [one for one in taken if one and one[1].set_running_or_notify_cancel()]:
                self.is_working = True
                self._answer(*zip(*wanted, strict=True))
                self.is_working = False
            expected, now = len(taken) + self._waiting.qsize(), time.monotonic()
            deadline = now + min(PATIENCE * (now - began), LONGEST_WAIT_SECONDS)

    def _answer(self, images: tuple[np.ndarray, ...], futures: tuple[Future[Answer], ...]) -> None:
        try:
            answers = self._classify(np.stack(images))
        except Exception as error:  # Its requests fail, and the server goes on.
            for future in futures:
                future.set_exception(error)
        else:
            for future, answer in zip(futures, answers, strict=True):
                future.set_result(answer)
