"""Static shift: section 3.1 of the semantic-shift paper."""

import numpy as np
from pydantic import PositiveInt

from zoo import Collection, Partition, ZooError
from zoo_builtin.shifts.pairs import PairHoldout, images_for_share, pairs_of

TRAIN, VALIDATION, TEST = range(3)
ATTEMPTS = 50
"""Draws to try. In small data, the first pairs drawn may leave too few that can be held out."""


class UnseenPairs(PairHoldout):
    """Holdout: test on new combinations of classes and attributes that training saw apart."""

    min_images: PositiveInt = 5
    """Only pairs with this many images are held out."""

    def divide(self, data: Collection, rng: np.random.Generator) -> Partition:
        if len(data.labels) < 2:
            raise ZooError("It needs a class and an attribute for each image.")
        pairs, pair_of = pairs_of(data)
        for _ in range(ATTEMPTS):
            part = self._draw(pairs, np.bincount(pair_of), rng)
            if part is not None:
                return Partition(*(np.flatnonzero(part[pair_of] == p) for p in range(3)))
        raise ZooError(
            f"Too few pairs have {self.min_images} images and share both their class and their "
            f"attribute with other pairs to give {self.test:.0%} for testing and "
            f"{self.validation:.0%} of the rest for validation. "
            "Lower holdout.test or holdout.min_images, or use seen_pairs."
        )

    def _draw(
        self, pairs: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray | None:
        part = np.full(len(pairs), TRAIN)
        in_training = [np.bincount(column) for column in pairs.T]
        candidates = iter(rng.permutation(np.flatnonzero(sizes >= self.min_images)))
        for destination, share in ((TEST, self.test), (VALIDATION, self.validation)):
            wanted = images_for_share(share, sizes[part == TRAIN].sum())
            while wanted > 0:
                if (pair := next(candidates, None)) is None:
                    return None
                counted = list(zip(in_training, pairs[pair], strict=True))
                if all(counts[label] > 1 for counts, label in counted):
                    for counts, label in counted:
                        counts[label] -= 1
                    part[pair] = destination
                    wanted -= sizes[pair]
        return part
