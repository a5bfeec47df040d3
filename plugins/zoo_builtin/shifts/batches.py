"""A stream with a batch size of its own."""

import numpy as np
from pydantic import PositiveInt

from zoo import Shift, Split


class Batches(Shift):
    """The images as they are, but one at a time, whatever the recipe's `batch_size`."""

    size: PositiveInt = 1
    """Or this many at a time."""

    @property
    def batch_size(self) -> int:
        return self.size

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        return split
