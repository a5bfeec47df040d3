"""Keep a stream's altered images, so that reading them again does not alter them again."""

import shutil
import weakref
from collections.abc import Callable
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import torch
from torch import Tensor

from zoo.core.files import cache_folder
from zoo.data.feed import rows_of, to_device

DISK_RESERVE_BYTES = 2**30
"""With less free than this, chunks are altered again instead of being written to disk."""


class AlteredChunks:
    """The first chunks of a stream in memory, and in a temporary file those read out of turn.

    Noise is drawn for a whole chunk at once, so one image costs as much as its chunk. That is no
    loss along the stream, but a shuffled batch would alter a chunk for nearly every image.
    """

    def __init__(self, chunk_size: int, memory_bytes: int, device: torch.device) -> None:
        self._chunk_size, self._memory_bytes, self._device = chunk_size, memory_bytes, device
        self._in_memory: dict[int, Tensor] = {}
        self._on_disk: dict[int, tuple[int, torch.Size]] = {}
        """Each chunk's offset in the file, and the shape of an image."""
        self._last_read = 0

    def read(self, positions: np.ndarray, alter_chunk: Callable[[int], Tensor]) -> Tensor:
        """These images as uint8 (N, H, W, 3). `alter_chunk(number)` makes a missing chunk."""
        numbers, rows = np.divmod(positions, self._chunk_size)
        in_turn = bool(numbers[0] - self._last_read in (0, 1) and (np.diff(positions) == 1).all())
        self._last_read = numbers[-1]
        parts = []
        for number in np.unique(numbers).tolist():
            if number not in self._in_memory and number not in self._on_disk:
                self._keep(number, alter_chunk(number), in_turn=in_turn)
            parts.append(self._images(number, rows[numbers == number]))
        images = torch.cat(parts) if len(parts) > 1 else parts[0]
        if (np.diff(numbers) >= 0).all():
            return images
        return rows_of(images, numbers.argsort(kind="stable").argsort())

    def _keep(self, number: int, chunk: Tensor, *, in_turn: bool) -> None:
        if sum(kept.nbytes for kept in self._in_memory.values()) > self._memory_bytes:
            if not in_turn and shutil.disk_usage(cache_folder()).free > DISK_RESERVE_BYTES:
                offset = self._file.seek(0, 2)
                self._file.write(chunk.cpu().numpy().tobytes())
                self._on_disk[number] = offset, chunk.shape[1:]
                return
            # Evict the newest. The next method starts from the first chunk, so evicting the
            # oldest would drop each chunk just before it is needed.
            self._in_memory.popitem()
        self._in_memory[number] = chunk

    def _images(self, number: int, rows: np.ndarray) -> Tensor:
        if number in self._in_memory:
            return rows_of(self._in_memory[number], rows)
        offset, shape = self._on_disk[number]
        pixels = bytearray()
        for row in rows.tolist():
            self._file.seek(offset + row * shape.numel())
            pixels += self._file.read(shape.numel())
        return to_device(np.frombuffer(pixels, np.uint8).reshape(-1, *shape), self._device)

    @cached_property
    def _file(self) -> IO[bytes]:
        # In the cache, because the system's temporary folder may itself be in memory.
        file = TemporaryFile(dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
