"""Targets that lack most classes, or are small."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from zoo import Shift, Split


class Subset(Shift):
    """Only some of the classes, drawn at random, or only a few images. The order stays."""

    example = "classes: 0.33"

    classes: Annotated[float, Field(gt=0, le=1)] = 1
    """The share of the classes that stays, rounded to at least one."""
    images: PositiveInt | None = None
    """At most this many of their images stay: the first."""

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        labels = split.labels["class"]
        present = rng.permutation(np.unique(labels))
        kept = present[: max(round(self.classes * len(present)), 1)]
        return split.take(np.flatnonzero(np.isin(labels, kept))[: self.images])
