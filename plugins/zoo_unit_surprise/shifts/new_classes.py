"""A high-level shift."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from zoo import Shift, Split, ZooError


class NewClasses(Shift):
    """Only classes that the holdout kept from training."""

    classes: tuple[NonNegativeInt, ...] = ()
    """Their numbers, counting from 0. By default, all of them."""

    @property
    def level(self) -> Literal["high"]:
        return "high"

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        reserved = split.reserved
        if reserved and "domain" in reserved.tags:
            reserved = reserved.take(np.isin(reserved.tags["domain"], split.tags["domain"]))
        present = reserved.labels["class"] if reserved else np.empty(0, int)
        held_out = np.setdiff1d(present, split.seen_in_training("class")).tolist()
        if reserved is None or not held_out:
            raise ZooError(
                "No class is held out. Use the holdout unseen_classes, and `new_classes` once."
            )
        if np.isin(split.labels["class"], held_out).any():
            raise ZooError("An earlier shift has already brought in the new classes.")
        if wrong := set(self.classes) - set(held_out):
            choices = ", ".join(map(str, held_out))
            raise ZooError(f"Class {min(wrong)} is not held out. Choose from: {choices}.")
        return reserved.take(np.isin(present, self.classes or held_out))
