"""Which of a stream's several shifts each image got."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Segments:
    """A segment is all the images of one name, wherever they come in the stream."""

    names: tuple[str, ...]
    """In the order of the recipe. That of images which no shift has named is empty."""
    index: np.ndarray
    """For each image, its index into `names`."""

    @classmethod
    def unnamed(cls, count: int) -> Self:
        """One segment of this many images."""
        return cls(("",), np.zeros(count, np.int32))

    def take(self, positions: np.ndarray) -> Self:
        """Those of these images."""
        return type(self)(self.names, self.index[positions])

    def named(self, name: str) -> Self:
        """With a name added to those that they have."""
        return type(self)(
            tuple(f"{old} + {name}" if old else name for old in self.names), self.index
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """One part after another."""
        names = tuple(dict.fromkeys(name for part in parts for name in part.names))
        places = [np.array([*map(names.index, part.names)], np.int32)[part.index] for part in parts]
        return cls(names, np.concatenate(places))
