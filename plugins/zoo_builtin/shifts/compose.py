"""Several shifts at once."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from zoo import Holdout, Shift, Split
from zoo_builtin.shifts.stream import Stream


class Compose(Shift):
    """Apply several shifts to the same images: fog over a class-ordered stream, say.

    A shift that brings in reserved images, such as `domain`, acts first wherever it is written. An
    ordering survives a later `mixed`, and is drawn anew for each pass of a later `sequence`. Of two
    orderings the later one decides.

    These are ambiguous, and are refused before training: an ordered stream that is divided among
    domains (order each part of the `sequence` instead); an ordering both before `mixed` and inside
    it; two domains; `new_classes` before `domain`; `batches` for only a part of a stream; and a
    division that leaves a shift with no image.
    """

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

    @property
    def continual(self) -> bool:
        return any(shift.continual for shift in self.shifts)

    @property
    def mixed(self) -> bool:
        return any(shift.mixed for shift in self.shifts)

    @property
    def sorted_by_class(self) -> bool:
        return any(shift.sorted_by_class for shift in self.shifts)

    @property
    def segment(self) -> str:
        """Its corruptions and domains, if it has any, and else all its shifts."""
        telling = [shift for shift in self.shifts if shift.level == "low"] or self.shifts
        return " + ".join(filter(None, (shift.segment for shift in telling)))

    def applies_to(self, holdout: Holdout) -> bool:
        return all(shift.applies_to(holdout) for shift in self.shifts)

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        return self.extend(Stream(split), rng).split

    def extend(self, stream: Stream, rng: np.random.Generator) -> Stream:
        """`apply`, for a stream that an enclosing shift may have ordered or divided."""
        for shift in self.shifts:
            stream = apply_shift(shift, stream, rng)
        return stream


def apply_shift(shift: Shift, stream: Stream, rng: np.random.Generator) -> Stream:
    """The stream after any shift."""
    return shift.extend(stream, rng) if isinstance(shift, Compose) else stream.shifted(shift, rng)
