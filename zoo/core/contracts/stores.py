"""What stands behind a `Split` and a `Batch`. `zoo.data` implements these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

if TYPE_CHECKING:
    import numpy as np
    from torch import Generator, Tensor

    from zoo.core.contracts.model import Logits, Model

Alter = Callable[["Tensor", "Generator"], "Tensor"]


class ImageStore(Protocol):
    """Some of a dataset's images in an order, which are read and altered on demand."""

    @property
    def index(self) -> np.ndarray:
        """Each image's position in the dataset."""

    def __len__(self) -> int: ...
    def read(self, positions: np.ndarray) -> Tensor: ...
    def take(self, positions: np.ndarray) -> Self: ...
    def altered(self, alter: Alter, seed: int) -> Self: ...
    def join(self, parts: Sequence[Any]) -> Self: ...


class FrozenModel(Protocol):
    """What an unchanging model makes of the images of such a store."""

    model: Model

    def entering(self, stage: int, images: Any, positions: np.ndarray) -> Tensor: ...
    def logits(self, images: Any, positions: np.ndarray) -> Logits: ...
