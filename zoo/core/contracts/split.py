"""What a shift works on: images in an order, with their labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from zoo.core.contracts.segments import Segments

if TYPE_CHECKING:
    from zoo.core.contracts.dataset import Collection
    from zoo.core.contracts.stores import Alter, ImageStore


@dataclass(frozen=True, eq=False)
class Split:
    """Part of a dataset. Every operation is cheap, reads no image and gives a new split."""

    _data: Collection
    _images: ImageStore
    reserved: Split | None = None
    """The images of the same part that were kept from training, such as unseen classes."""
    _training: np.ndarray | None = None
    """The `ids` of the training images. None stands for this split's own."""
    _segments: Segments | None = None

    def __len__(self) -> int:
        return len(self._images)

    @property
    def classes(self) -> Mapping[str, Sequence[str]]:
        """For each head, the names of its outputs."""
        return self._data.classes

    @property
    def ids(self) -> np.ndarray:
        """Every image's position in the dataset."""
        return self._images.index.copy()

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """For each head, every image's index into `classes`."""
        return {head: column[self._images.index] for head, column in self._data.labels.items()}

    @property
    def tags(self) -> dict[str, np.ndarray]:
        """The dataset's other columns, such as `domain`."""
        return {name: column[self._images.index] for name, column in self._data.tags.items()}

    @property
    def segments(self) -> Segments:
        """What `named` has called each image."""
        return self._segments or Segments.unnamed(len(self))

    def named(self, segment: str) -> Split:
        """The same images, which reports will score apart from the rest of a joined stream."""
        return replace(self, _segments=self.segments.named(segment))

    def has_tag(self, name: str, value: str) -> np.ndarray:
        """Whether each image has this value in a tag. Unlike `tags`, it copies no text."""
        return np.asarray(self._data.tags[name] == value)[self._images.index]

    def seen_in_training(self, column: str) -> np.ndarray:
        """The distinct values that the training images have, of a head or else of a tag."""
        values = {**self._data.tags, **self._data.labels}[column]
        return np.unique(values[self.ids if self._training is None else self._training])

    def take(self, positions: np.ndarray) -> Split:
        """The images at these positions in this order, or those where a mask is true."""
        segments = self._segments and self._segments.take(positions)
        return replace(self, _images=self._images.take(positions), _segments=segments)

    def alter(self, alter: Alter, rng: np.random.Generator) -> Split:
        """The same images, changed by `alter(images, generator)`.

        It gets and returns float (N, 3, H, W) batches in [0, 1], and draws only from the
        generator, which is on their device. The result is clipped and rounded to 8 bits.
        """
        images = self._images.altered(alter, int(rng.integers(2**62)))
        reserved = self.reserved.alter(alter, rng) if self.reserved else None
        return replace(self, _images=images, reserved=reserved)

    @staticmethod
    def join(parts: Sequence[Split]) -> Split:
        """One split after another."""
        images = parts[0]._images.join([part._images for part in parts])
        segments = Segments.join([part.segments for part in parts])
        return replace(parts[0], _images=images, _segments=segments)
