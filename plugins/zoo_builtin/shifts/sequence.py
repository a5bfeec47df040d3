"""Several shifts in turn."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from zoo import Shift, Split
from zoo_builtin.shifts.compose import Compose


class Sequence(Compose):
    """One shift after another in a single stream, with no reset in between."""

    shifts: Annotated[tuple[Shift, ...], Field(min_length=1)]
    """In the order in which they arrive."""
    images: Literal["all", "divided"] = "all"
    """Each shift gets all the images, or the next equal share of them."""
    passes: Annotated[int, Field(ge=1, le=1000)] = 1
    """The whole sequence comes this many times, each in a new order."""

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        orders = (split.take(rng.permutation(len(split))) for _ in range(self.passes - 1))
        return Split.join([self._once(ordered, rng) for ordered in (split, *orders)])

    def _once(self, split: Split, rng: np.random.Generator) -> Split:
        parts = [split] * len(self.shifts)
        if self.images == "divided":
            shares = np.array_split(np.arange(len(split)), len(self.shifts))
            parts = [split.take(share) for share in shares]
        pairs = zip(self.shifts, parts, strict=True)
        return Split.join([shift.apply(part, rng) for shift, part in pairs])
