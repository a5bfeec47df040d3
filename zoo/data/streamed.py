"""Images that stay in their files, and are decoded just ahead of the model."""

import os
import shutil
import weakref
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from zoo.core.files import cache_folder
from zoo.data.reading import Reader

DISK_SHARE = 1 / 4
"""Of the free disk, for images that are needed again and again."""


class StreamedImages:
    """Stands for an array of (N, size, size, 3) uint8 that is never whole."""

    def __init__(self, reader: Reader, refuse: Callable[[list[int]], None]) -> None:
        """`refuse` raises for images that are needed and cannot be read."""
        self._reader, self._refuse = reader, refuse
        self.shape = (len(reader.collection), reader.resize.size, reader.resize.size, 3)
        self._blocks = OrderedDict[bytes, Future[list[tuple[int, np.ndarray]]]]()
        """Decoded or under way, by their images. The least recently wanted come first."""
        self._recurring = RecurringImages(self.shape)

    def read(self, stream: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The images `stream[positions]`. After consecutive ones, it decodes those that follow."""
        if self._reader.arrays:
            return np.array(self._reader.arrays(stream[positions]), order="C")
        wanted, step = stream[positions], self._reader.step
        if len(positions) and positions[0] >= 0 and (np.diff(positions) == 1).all():
            tasks = self._along(stream, int(positions[0]), int(positions[-1]))
        else:
            tasks = [self._start(wanted[at : at + step]) for at in range(0, len(wanted), step)]
        found = {place: image for task in tasks for place, image in task.result()}
        pixels = np.empty((len(wanted), *self.shape[1:]), np.uint8)
        if missing := sorted(set(wanted.tolist()) - found.keys()):
            found |= self._recurring.read(missing)
            # A failure may have passed since the image was read ahead.
            found |= self._reader.read([place for place in missing if place not in found])
            if unreadable := [place for place in missing if place not in found]:
                self._refuse(unreadable)
        if len(wanted):
            np.stack([found[place] for place in wanted.tolist()], out=pixels)
        self._recurring.offer(wanted, pixels, len(stream))
        return pixels

    def _along(
        self, stream: np.ndarray, first: int, last: int
    ) -> list[Future[list[tuple[int, np.ndarray]]]]:
        """The blocks that hold this span. Those after it are begun too."""
        step, ahead = self._reader.step, self._reader.tasks_ahead
        start, stop = first // step * step, last + 1
        # One image alone may be a random draw, unless its block has been asked for before.
        if last > first or stream[start : start + step].tobytes() in self._blocks:
            stop = min(stop + max(ahead * step, last + 1 - first), len(stream))
            stop = min(stop, last + 1 + 4 * ahead * step)
        tasks = []
        for at in range(start, stop, step):
            key = stream[at : at + step].tobytes()
            task = self._blocks.pop(key, None) or self._start(stream[at : at + step])
            self._blocks[key] = task
            tasks.append(task)
        # The rest is room for a second stream, such as a method's source images.
        while len(self._blocks) > len(tasks) + ahead:
            self._blocks.popitem(last=False)
        return tasks[: (last - start) // step + 1]

    def _start(self, places: np.ndarray) -> Future[list[tuple[int, np.ndarray]]]:
        return self._reader.start(places[~self._recurring.holds(places)].tolist())


class RecurringImages:
    """A temporary file of the images that are being read for the second time, as in training.

    A stream that comes once writes nothing. Nor does one that outgrows the disk's share, or half
    of the memory: reading it back from the disk would be no quicker than decoding it.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._bytes = shape[1:], int(np.prod(shape[1:]))
        self._was_read = np.zeros(shape[0], bool)
        self._rows = np.full(shape[0], -1, np.int32)
        self._count = 0

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Whether each of these images is in the file."""
        return self._rows[places] >= 0

    def read(self, places: list[int]) -> dict[int, np.ndarray]:
        """Those of these images that are in the file."""
        images = {}
        for place in places:
            if (row := int(self._rows[place])) >= 0:
                self._file.seek(row * self._bytes)
                pixels = np.frombuffer(self._file.read(self._bytes), np.uint8)
                images[place] = pixels.reshape(self._shape)
        return images

    def offer(self, places: np.ndarray, pixels: np.ndarray, stream_length: int) -> None:
        """Note that these images of a stream were read, and keep them if that pays."""
        again = np.flatnonzero(self._was_read[places] & ~self.holds(places))
        self._was_read[places] = True
        if not len(again) or max(stream_length, self._count + len(again)) > self._room:
            return
        with suppress(OSError):  # On a disk that has filled since, they are decoded again.
            self._file.seek(self._count * self._bytes)
            if self._file.write(pixels[again].data) == len(again) * self._bytes:
                self._rows[places[again]] = self._count + np.arange(len(again))
                self._count += len(again)

    @cached_property
    def _room(self) -> int:
        """In images."""
        room = DISK_SHARE * shutil.disk_usage(cache_folder()).free
        if hasattr(os, "sysconf"):
            room = min(room, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2)
        return int(room // self._bytes)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile(buffering=0, dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
