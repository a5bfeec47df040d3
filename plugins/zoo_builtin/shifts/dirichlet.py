"""Label skew over time, as in NOTE and RoTTA."""

from typing import Annotated

import numpy as np
from pydantic import Field

from zoo import Shift, Split
from zoo_builtin.shifts.groups import groups_of


class Dirichlet(Shift):
    """Each class spreads unevenly over the stream's slots, and arrives there in a run."""

    citation = "Gong et al., NOTE: robust continual test-time adaptation, 2022"

    concentration: Annotated[float, Field(ge=1e-3, le=1e6)] = 0.1
    """The smaller it is, the fewer slots a class comes in."""
    slots: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """By default, as many as there are classes, up to 100."""
    runs: bool = True
    """False shuffles the images within each slot."""

    @property
    def sorted_by_class(self) -> bool:
        return True

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        classes = groups_of(split.labels["class"])
        slots = self.slots or min(len(classes), 100)
        slot, run_order = np.zeros(len(split), int), np.zeros(len(split))
        for members in classes:
            # shares ~ Dirichlet(concentration, ..., concentration), one for each slot.
            shares = rng.dirichlet(np.full(slots, self.concentration))
            slot[members] = rng.choice(slots, len(members), p=shares)
            run_order[members] = self.runs * rng.random(slots)[slot[members]]
        return split.take(np.lexsort((rng.random(len(split)), run_order, slot)))
