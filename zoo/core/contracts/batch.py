"""Images as methods get them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from zoo.core.contracts.model import Logits
    from zoo.core.contracts.stores import FrozenModel, ImageStore


@dataclass(frozen=True, eq=False)
class Batch:
    """Unlabelled images, and what the *source* model makes of them.

    Nothing is computed until it is read. `features`, `logits` and `entering` are computed
    once per image and shared between cells, so a method that leaves layers frozen should
    start from them. Batches of the same images of one stream are equal, so can key a cache.
    """

    _images: ImageStore
    _positions: np.ndarray
    _source: FrozenModel

    def __len__(self) -> int:
        return len(self._positions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Batch) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self._images, self._source, self._positions.tobytes()

    def __getitem__(self, positions: slice | np.ndarray) -> Self:
        return replace(self, _positions=self._positions[positions])

    def split(self, size: int) -> Iterator[Self]:
        """Consecutive batches of `size`; the last may be smaller."""
        return (self[start : start + size] for start in range(0, len(self), size))

    @cached_property
    def images(self) -> Tensor:
        """Float (N, 3, H, W) in [0, 1], on the model's device."""
        return self._images.read(self._positions)

    @property
    def features(self) -> Tensor:
        """The output of the source model's body."""
        return self.entering(self._source.model.stage_count)

    @property
    def logits(self) -> Logits:
        """The source model's output, for models that classify each image alone."""
        return self._source.logits(self._images, self._positions)

    def entering(self, stage: int) -> Tensor:
        """The input of the source model's `stages[stage]`: go on with `model(x, stage)`."""
        return self._source.entering(stage, self._images, self._positions)


@dataclass(frozen=True, eq=False)
class Labelled:
    """Images with their labels: source data or a support set, never the test stream."""

    batch: Batch
    labels: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, positions: slice | np.ndarray) -> Self:
        labels = {head: column[positions] for head, column in self.labels.items()}
        return replace(self, batch=self.batch[positions], labels=labels)

    def split(self, size: int) -> Iterator[Self]:
        """Consecutive batches of `size`; the last may be smaller."""
        return (self[start : start + size] for start in range(0, len(self), size))
