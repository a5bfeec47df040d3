"""A model's answers for labelled images, and the tests that are made on them.

A *reading* gives each class of the labels an output of the model, or -1 for none.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.model import Model
from zoo.data.folders import rank_in_class

LEVEL = 0.01
"""Of every test here."""
IMAGES = 256
FEWEST_OF_A_CLASS = 4
"""Two swapped classes then show as 8 images to none, which a sign test can tell at that level."""
MOST_CLASSES = IMAGES // FEWEST_OF_A_CLASS
SHUFFLES = 1000


@dataclass(frozen=True)
class Examples:
    """Labelled images, not yet read."""

    model: Model
    """A copy of the model, on the device where `read` puts the images."""
    where: str
    """What messages call them."""
    names: Sequence[str]
    labels: np.ndarray
    """Each image's index into `names`, or -1."""
    is_source: bool
    """Whether the model should be right on them. On other images it may truly be wrong."""
    read: Callable[[np.ndarray, int | None], tuple[np.ndarray, Batch]]
    """Of these positions, those that can be read, and their images: at a size, or the model's."""
    own_size: Callable[[], int]
    """The images' usual side."""


@dataclass(frozen=True)
class Evidence:
    """A sample that has equally many images of each of its classes, where there are enough."""

    positions: np.ndarray
    labels: np.ndarray
    answers: np.ndarray

    @classmethod
    def gather(cls, examples: Examples, classes: Iterable[int], each: int | None = None) -> Self:
        """Classify `each` images of these classes, or by default about `IMAGES` in all."""
        classes = list(classes)
        each = each or max(IMAGES // len(classes), FEWEST_OF_A_CLASS)
        is_drawn = np.isin(examples.labels, classes) & (rank_in_class(examples.labels) < each)
        positions, batch = examples.read(np.flatnonzero(is_drawn), None)
        answers = batch.logits["class"].argmax(1).cpu().numpy() if len(batch) else positions
        return cls(positions, examples.labels[positions], answers)

    def hits(self, reading: np.ndarray) -> np.ndarray:
        """Whether each answer is right under the reading."""
        return np.asarray(self.answers == reading[self.labels])

    def prefers(self, reading: np.ndarray, rival: np.ndarray) -> bool:
        """Whether the model is right significantly more often under the first."""
        return is_better(self.hits(reading), self.hits(rival))

    def beats_chance(self, reading: np.ndarray) -> bool:
        """A permutation test. A sample too small for one passes if it is all right."""
        hits, rng = self.hits(reading), np.random.default_rng(0)
        shuffled = rng.permuted(np.tile(self.answers, (SHUFFLES, 1)), axis=1)
        as_good = (shuffled == reading[self.labels]).sum(1) >= hits.sum()
        return bool(as_good.mean() < LEVEL or (hits.all() and len(set(self.labels)) > 1))

    def own_answers(self) -> dict[int, int]:
        """The classes that have an answer of their own: most of their images get it, two at least,
        and it is no other class's commonest. Classes that a model merely confuses have none."""
        commonest, is_clear = {}, {}
        for label in np.unique(self.labels).tolist():
            counts = np.bincount(self.answers[self.labels == label])
            commonest[label] = int(counts.argmax())
            is_clear[label] = counts.max() > max(counts.sum() / 2, 1)
        takers = np.bincount(list(commonest.values()))
        return {k: output for k, output in commonest.items() if is_clear[k] and takers[output] == 1}

    def misplaced(self, reading: np.ndarray) -> dict[int, int]:
        """The classes that the confusion matrix shows to be out of order, with their outputs.

        A shift also sends a class to a neighbour's output. So unless most classes have moved,
        only those count that have taken each other's places.
        """
        moved = {k: output for k, output in self.own_answers().items() if output != reading[k]}
        if len(moved) <= max(len(set(self.labels)) / 2, 1):
            while strays := [k for k in moved if moved[k] not in reading[list(moved)]]:
                moved = {k: output for k, output in moved.items() if k not in strays}
        mended = reading.copy()
        mended[list(moved)] = list(moved.values())
        return moved if self.prefers(mended, reading) else {}


def is_better(hits: np.ndarray, rival_hits: np.ndarray) -> bool:
    """A one-sided sign test, on the images that only one of the two gets right."""
    wins, losses = int((hits & ~rival_hits).sum()), int((rival_hits & ~hits).sum())
    return wins > 0 and bool(bdtrc(wins - 1, wins + losses, 0.5) < LEVEL)
