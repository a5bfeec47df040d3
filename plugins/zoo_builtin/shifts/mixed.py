"""Several shifts, interleaved."""

from typing import Annotated

import numpy as np
from pydantic import Field

from zoo import Shift, Split
from zoo_builtin.shifts.compose import Compose
from zoo_builtin.shifts.sequence import Sequence


class Mixed(Compose):
    """Each image gets one of several shifts, so that a batch holds them all."""

    shifts: Annotated[tuple[Shift, ...], Field(min_length=1)]
    """Each gets an equal share of the images."""

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        joined = Sequence(shifts=self.shifts, images="divided").apply(split, rng)
        return joined.take(rng.permutation(len(joined)))
