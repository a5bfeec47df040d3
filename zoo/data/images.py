"""Images in an order, some with alterations that are made when they are first read."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.stores import Alter
from zoo.data.altered_chunks import AlteredChunks
from zoo.data.feed import rows_of, to_device
from zoo.data.streamed import StreamedImages

KEPT_BYTES = 512 * 2**20
"""How much of one altered stream stays in memory for the next method."""


class Pixels:
    """A dataset's images, (N, H, W, 3) uint8. Decoded ones stay on the device if they fit."""

    def __init__(self, array: np.ndarray | StreamedImages, device: torch.device) -> None:
        self.array, self.device = array, device
        self.size: int = array.shape[1]
        self.chunk = 256 if self.size <= 32 else 64
        """How many images are altered, or passed through a frozen model, at once."""

    @cached_property
    def _resident(self) -> Tensor | None:
        if isinstance(self.array, StreamedImages):
            return None
        if self.device.type == "cuda":
            max_bytes = torch.cuda.mem_get_info(self.device)[0] // 2
        else:
            max_bytes = torch.mps.recommended_max_memory() // 4 if self.device.type == "mps" else 0
        if self.array.nbytes > max_bytes:
            return None
        resident = torch.empty(self.array.shape, dtype=torch.uint8, device=self.device)
        for start in range(0, len(resident), 1024):
            resident[start : start + 1024] = torch.tensor(self.array[start : start + 1024])
        return resident

    def read(self, stream: np.ndarray, positions: np.ndarray) -> Tensor:
        """A copy of the images `stream[positions]`, as uint8 (N, H, W, 3) on the device."""
        if self._resident is None:
            return to_device(self.on_host(stream, positions), self.device)
        return rows_of(self._resident, stream[positions])

    def on_host(self, stream: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The same as an array. The whole stream tells which images are needed next."""
        if isinstance(self.array, StreamedImages):
            return self.array.read(stream, positions)
        return np.asarray(self.array[stream[positions]])


class GivenPixels(Pixels):
    """Images that are already on the device."""

    def __init__(self, pixels: Tensor) -> None:
        super().__init__(np.empty((0, *pixels.shape[1:])), pixels.device)
        self._resident = pixels


@dataclass(frozen=True)
class Alteration:
    """A change to images, and the seed of its randomness."""

    alter: Alter
    seed: int


@dataclass(frozen=True, eq=False)
class Images:
    """A selection from `pixels`. It knows no labels, so a method may hold it."""

    pixels: Pixels
    index: np.ndarray
    treatment: np.ndarray
    """For each image, its index into `treatments`."""
    treatments: tuple[tuple[Alteration, ...], ...] = ((),)
    """Chains of alterations. A stream of several shifts has one chain for each."""

    @classmethod
    def plain(cls, pixels: Pixels, index: np.ndarray) -> Self:
        """These images, unaltered."""
        return cls(pixels, index, np.zeros_like(index))

    def __len__(self) -> int:
        return len(self.index)

    def take(self, positions: np.ndarray) -> Self:
        """These images, in this order."""
        return replace(self, index=self.index[positions], treatment=self.treatment[positions])

    def altered(self, alter: Alter, seed: int) -> Self:
        """The same images with one more alteration."""
        return replace(
            self, treatments=tuple((*old, Alteration(alter, seed)) for old in self.treatments)
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """One part after another."""
        offsets = np.cumsum([0] + [len(part.treatments) for part in parts[:-1]])
        return cls(
            parts[0].pixels,
            np.concatenate([part.index for part in parts]),
            np.concatenate([p.treatment + at for p, at in zip(parts, offsets, strict=True)]),
            tuple(treatment for part in parts for treatment in part.treatments),
        )

    @cached_property
    def as_ordered(self) -> tuple[object, np.ndarray]:
        """A cache key for these images in this order alone, and their positions."""
        return object(), np.arange(len(self))

    @cached_property
    def canonical(self) -> tuple[object, "Images", np.ndarray]:
        """A cache key, these images in sorted order, and each image's position in that order.

        All orderings of the same images get the same key. It does not cover alterations, whose
        noise depends on the order.
        """
        index, places = np.unique(self.index, return_inverse=True)
        key = (self.pixels, hashlib.sha256(index.tobytes()).digest())
        return key, Images.plain(self.pixels, index), places

    def read(self, positions: np.ndarray) -> Tensor:
        """Float (N, 3, H, W) images in [0, 1]. An image is the same in whatever batch."""
        if not any(self.treatments):
            return to_float(self.pixels.read(self.index, positions))
        return to_float(self._chunks.read(positions, self._alter_chunk))

    @cached_property
    def _chunks(self) -> AlteredChunks:
        return AlteredChunks(self.pixels.chunk, KEPT_BYTES, self.pixels.device)

    @torch.no_grad()
    def _alter_chunk(self, number: int) -> Tensor:
        size = self.pixels.chunk
        span = np.arange(number * size, min((number + 1) * size, len(self)))
        chunk, treatment = self.pixels.read(self.index, span), self.treatment[span]
        for which in np.unique(treatment):
            rows = to_device(np.flatnonzero(treatment == which), chunk.device)
            images = to_float(chunk[rows])
            for step in self.treatments[which]:
                seed = np.random.default_rng([step.seed, number, which]).integers(2**62)
                generator = torch.Generator(images.device).manual_seed(int(seed))
                images = step.alter(images, generator).clamp(0, 1)
            chunk[rows] = to_bytes(images)
        return chunk


def to_bytes(images: Tensor) -> Tensor:
    """Float (N, 3, H, W) images in [0, 1] as uint8 (N, H, W, 3)."""
    return (images * 255).round().byte().permute(0, 2, 3, 1)


def to_float(pixels: Tensor) -> Tensor:
    """The inverse of `to_bytes`."""
    return pixels.permute(0, 3, 1, 2).float().div_(255)
