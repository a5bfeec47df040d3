"""The holdout of the unit-level surprise paper."""

from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from zoo import Collection, Partition, ZooError
from zoo_builtin.shifts.published import Published


class UnseenClasses(Published):
    """Holdout: train on the first classes only. The model has outputs for all of them."""

    citation = "Eastwood, Mason and Williams, Unit-level surprise in neural networks, 2021"

    seen: PositiveInt = 37
    """How many classes training gets. Only `new_classes` brings in the others."""

    def divide(self, data: Collection, rng: np.random.Generator) -> Partition:
        count = len(data.classes["class"])
        if self.seen >= count:
            raise ZooError(f"There are {count} classes, so holdout.seen must be below {count}.")
        unseen = np.flatnonzero(data.labels["class"] >= self.seen)
        return replace(super().divide(data, rng), reserved=unseen)
