"""A stream that is being composed, with the steps that have ordered and divided it.

`take` moves a split's own images and not its reserved ones. So when a shift brings reserved images
in, as `domain` and `new_classes` do, it is applied to the start of the stream instead, and the
steps are then repeated on its images.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from zoo import Shift, Split
from zoo_builtin.shifts.iid import Iid

Step: TypeAlias = Callable[["Stream", np.random.Generator], "Stream"]


class Origin(NamedTuple):
    """The step that made a stream, with its input and its generator as they were before it."""

    stream: Stream
    step: Step
    rng: np.random.Generator


@dataclass(frozen=True)
class Stream:
    """A split, and how it was made."""

    split: Split
    ordered: bool = False
    """Whether the order means something, so that a shuffle would lose it."""
    origin: Origin | None = None
    """None at the start, where the images are whole and in random order, if perhaps altered."""

    def then(self, step: Step, rng: np.random.Generator) -> Stream:
        """The stream after a step, which is recorded as one, whatever steps it takes itself."""
        origin = Origin(self, step, deepcopy(rng))
        result = step(self, rng)
        return Stream(result.split, result.ordered, origin)

    def before_ordering(self, step: Step, rng: np.random.Generator) -> Stream:
        """Take the step where the stream was last in random order, and draw the later ones anew."""
        if not self.ordered or self.origin is None:
            return self.then(step, rng)
        return self.origin.stream.before_ordering(step, rng).then(self.origin.step, rng)

    def shifted(self, shift: Shift, rng: np.random.Generator) -> Stream:
        """The stream after a shift that holds no others."""
        origin = Origin(self, lambda stream, rng: stream.shifted(shift, rng), deepcopy(rng))
        split = shift.apply(self.split, rng)
        if brings_in(split, self.split):
            return self._restarted(shift, origin.rng)
        is_shuffle = isinstance(shift, Iid)
        if self.origin is None and (is_shuffle or np.array_equal(split.ids, self.split.ids)):
            return Stream(split)
        ordered = not is_shuffle and (self.ordered or _reorders(split, self.split))
        return Stream(split, ordered, origin)

    def _restarted(self, shift: Shift, rng: np.random.Generator) -> Stream:
        """Apply the shift at the start, and repeat the steps with the random numbers they had."""
        if self.origin is None:
            return Stream(shift.apply(self.split, rng))
        earlier, step, its_rng = self.origin
        return earlier._restarted(shift, rng).then(step, deepcopy(its_rng))


def brings_in(after: Split, before: Split) -> bool:
    """Whether it has images that were not there before."""
    return not np.isin(after.ids, before.ids).all()


def _reorders(after: Split, before: Split) -> bool:
    """Whether images were moved or repeated, and not just left out."""
    return not np.array_equal(after.ids, before.ids[np.isin(before.ids, after.ids)])
