"""No continual shift."""

import numpy as np

from zoo import Shift, Split


class Iid(Shift):
    """The images as they are, in random order."""

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        return split.take(rng.permutation(len(split)))
