"""Continual class-attribute shift: section 3.2 of the semantic-shift paper."""

import numpy as np

from zoo import ZooError
from zoo_builtin.shifts.class_shift import ClassShift


class ClassAttributeShift(ClassShift):
    """Class shift in which a class returns with other attributes each time."""

    def shares(self, labels: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        if "attribute" not in labels:
            raise ZooError("The images have no attribute. Use class_shift.")
        _, pair_of, sizes = np.unique(labels["attribute"], return_inverse=True, return_counts=True)
        share = np.empty(len(sizes), np.int64)
        load = np.zeros(min(self.occurrences, len(sizes)), np.int64)
        # Greedy bin packing: the largest pair goes into the emptiest share. No pair is split.
        for pair in np.lexsort((rng.random(len(sizes)), -sizes)):
            share[pair] = load.argmin()
            load[share[pair]] += sizes[pair]
        return share[pair_of]
