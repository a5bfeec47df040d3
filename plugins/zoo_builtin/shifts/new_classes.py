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
        spare = split.reserved
        if spare and "domain" in spare.tags:
            spare = spare.take(np.isin(spare.tags["domain"], split.tags["domain"]))
        held = set(spare.labels["class"].tolist() if spare else ()) - set(
            split.labels["class"].tolist()
        )
        if spare is None or not held:
            raise ZooError("No class is held out. Use the holdout unseen_classes.")
        if wrong := set(self.classes) - held:
            choices = ", ".join(map(str, sorted(held)))
            raise ZooError(f"Class {min(wrong)} is not held out. Choose from: {choices}.")
        return spare.take(np.isin(spare.labels["class"], list(self.classes or held)))
