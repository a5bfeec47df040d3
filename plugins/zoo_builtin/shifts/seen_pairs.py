"""No static shift."""

import numpy as np

from zoo import Collection, Partition, ZooError
from zoo_builtin.shifts.pairs import PairHoldout, images_for_share, pairs_of


class SeenPairs(PairHoldout):
    """Holdout: a random split by image, in which training sees every pair."""

    def divide(self, data: Collection, rng: np.random.Generator) -> Partition:
        order = rng.permutation(len(data))
        _, first = np.unique(pairs_of(data)[1][order], return_index=True)
        one_of_each, free = order[first], np.delete(order, first)
        tests = images_for_share(self.test, len(data))
        held = tests + images_for_share(self.validation, len(data) - tests)
        if held > len(free):
            raise ZooError(
                f"Test and validation need {held} images, but only {len(free)} are left once "
                "training has one of each pair. Add images, or lower holdout.test."
            )
        return Partition(np.concatenate([one_of_each, free[held:]]), free[tests:held], free[:tests])
