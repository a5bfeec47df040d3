"""Several shifts at once."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from zoo import Shift, Split


class Compose(Shift):
    """Apply several shifts to the same images: fog over a class-ordered stream, say."""

    example = "shifts: [class_shift, fog]"

    shifts: Annotated[tuple[Shift, ...], Field(min_length=1)]
    """Each acts on the result of the one before."""

    @property
    def level(self) -> Literal["low", "high"] | None:
        levels = {shift.level for shift in self.shifts} - {None}
        return levels.pop() if len(levels) == 1 else None

    @property
    def batch_size(self) -> int | None:
        return min(filter(None, (shift.batch_size for shift in self.shifts)), default=None)

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        for shift in self.shifts:
            split = shift.apply(split, rng)
        return split
