"""Holdouts divide the data before training; shifts change what a model meets afterwards."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeInt
from pydantic.alias_generators import to_snake

from zoo.core.contracts.component import Component

if TYPE_CHECKING:
    import numpy as np

    from zoo.core.contracts.dataset import Collection
    from zoo.core.contracts.split import Split


class Shift(Component, ABC):
    """Picks, reorders or alters the images of any split."""

    @property
    def level(self) -> Literal["low", "high"] | None:
        """`low` if it changes how images look, `high` if what they show. Reports group by it."""
        return None

    @property
    def batch_size(self) -> int | None:
        """How many of its images arrive at once, if not the recipe's `batch_size`."""
        return None

    @property
    def continual(self) -> bool:
        """Whether several shifts follow each other in it. Reports keep such streams apart."""
        return False

    @property
    def mixed(self) -> bool:
        """Whether several shifts are interleaved in it. Likewise."""
        return False

    @property
    def sorted_by_class(self) -> bool:
        """Whether its classes arrive in runs. Reports keep corruptions in such an order apart."""
        return False

    @property
    def segment(self) -> str:
        """The name of its column, where it is one of a stream's several shifts."""
        return to_snake(type(self).__name__)

    def applies_to(self, holdout: Holdout) -> bool:
        """False leaves out its cells under this holdout: one that trains on its domain, say."""
        return True

    @abstractmethod
    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        """The shifted split. `split` arrives in random order; draw only from `rng`."""


@dataclass(frozen=True)
class Partition:
    """The positions in the dataset of each part's images."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    reserved: np.ndarray | None = None
    """Those of the images above that only a shift may bring in, such as unseen classes."""


class Holdout(Component, ABC):
    """Divides a dataset into training, validation and test images."""

    seed: NonNegativeInt = 0
    """Seeds the division, which is the same for all of a recipe's models."""

    @abstractmethod
    def divide(self, data: Collection, rng: np.random.Generator) -> Partition:
        """Three disjoint parts. Raises `ZooError` when the data does not allow them."""
