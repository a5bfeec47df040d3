"""The base of shifts that change how each image looks."""

from abc import abstractmethod
from typing import Literal

import numpy as np
from torch import Generator, Tensor

from zoo import Shift, Split


class Appearance(Shift):
    """Keeps the images and their order, and alters each."""

    @property
    def level(self) -> Literal["low"]:
        return "low"

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        return split.alter(self.alter, rng)

    @abstractmethod
    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        """A batch of square [0, 1] images, altered. It is clipped afterwards."""
