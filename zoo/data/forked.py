"""Decode in other processes, where threads would queue for Python's lock.

Pillow reads a JPEG's header in Python. On many threads that caps the rate, and holds up the thread
that launches the model's kernels.
"""

import gc
import mmap
import multiprocessing
import signal
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import numpy as np

PATIENCE_SECONDS = 60
"""A fork inherits the locks that other threads held at that moment, so it may never answer."""

Decode = Callable[[int], np.ndarray | None]
"""An image's pixels, or None for one that is left to the parent."""


def can_fork() -> bool:
    """Windows has no fork, macOS's libraries do not survive one, and a daemon has no children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


class ForkedDecoder:
    """One process, for one thread at a time. It ends with this object, or with its parent."""

    def __init__(self, decode: Decode, most: int, size: int) -> None:
        """It takes at most `most` images at once, each of (size, size, 3) bytes."""
        shared = mmap.mmap(-1, most * size * size * 3)
        self._pixels = np.frombuffer(shared, np.uint8).reshape(most, size, size, 3)
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        arguments = (decode, self._pixels, theirs, self._pipe)
        process = context.Process(target=_serve, args=arguments, daemon=True)
        with theirs:
            process.start()
        self._end = weakref.finalize(self, _end, process, self._pipe)

    def read(self, places: Sequence[int]) -> dict[int, np.ndarray]:
        """Those of the images that it decoded: none, if the process has failed."""
        with suppress(OSError, EOFError):
            self._pipe.send(places)
            if self._pipe.poll(PATIENCE_SECONDS):
                done = self._pipe.recv()
                return dict(zip(done, self._pixels[: len(done)].copy(), strict=True))
        self._end()
        return {}


def _serve(decode: Decode, pixels: np.ndarray, pipe: Connection, parents: Connection) -> None:
    gc.freeze()  # A collection would copy the parent's pages, and free its tensors on the GPU.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parents.close()  # The pipe then ends when the parent does, even if that is killed.
    with suppress(OSError, EOFError):
        while True:
            done: list[int] = []
            for place in pipe.recv():
                if (image := decode(place)) is not None:
                    pixels[len(done)] = image
                    done.append(place)
            pipe.send(done)


def _end(process: BaseProcess, pipe: Connection) -> None:
    pipe.close()
    process.kill()
    process.join()
