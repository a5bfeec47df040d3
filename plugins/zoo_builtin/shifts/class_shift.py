"""Continual class shift: section 3.2 of the semantic-shift paper."""

from typing import Annotated

import numpy as np
from pydantic import Field

from zoo import Shift, Split
from zoo_builtin.shifts.groups import groups_of
from zoo_builtin.shifts.pairs import CITATION


class ClassShift(Shift):
    """Classes arrive a few at a time, in tasks that recur."""

    citation = CITATION

    tasks: Annotated[int, Field(ge=1, le=1_000_000)] = 25
    """Classes are divided equally among this many tasks; with fewer classes, each is a task."""
    occurrences: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    """Each task's images are divided into this many blocks, and all blocks are shuffled."""

    @property
    def sorted_by_class(self) -> bool:
        return True

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        blocks = self.blocks(split.labels, rng)
        return split.take(np.lexsort((rng.random(len(split)), blocks)))

    def blocks(self, labels: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """For each image, the place of its block in the stream."""
        block = np.empty(len(labels["class"]), np.int64)
        classes = groups_of(labels["class"])
        for rank, number in enumerate(rng.permutation(len(classes))):
            members = rng.permutation(classes[number])
            shares = self.shares({head: column[members] for head, column in labels.items()}, rng)
            occurrence = rng.choice(self.occurrences, shares.max() + 1, replace=False)
            block[members] = rank % self.tasks * self.occurrences + occurrence[shares]
        filled, block_of = np.unique(block, return_inverse=True)
        return rng.permutation(len(filled))[block_of]

    def shares(self, labels: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Divide one class's images, which are in random order, into at most `occurrences`."""
        return np.arange(len(labels["class"])) % self.occurrences
