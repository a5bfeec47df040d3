"""Shifted images that come with the dataset."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np

from zoo import Shift, Split, ZooError


class Domain(Shift):
    """One of the dataset's own domains, in the classes that training saw."""

    folder: str | None = None
    """The domain's name. By default, whichever training did not get."""

    @property
    def level(self) -> Literal["low"]:
        return "low"

    def for_smoke(self) -> Self:
        return replace(self, folder=None)  # The embedded data has no domains.

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        if self.folder is None:
            spare = split.reserved or split
            return spare.take(np.isin(spare.labels["class"], split.labels["class"])) or split
        if "domain" not in split.tags:
            raise ZooError("The dataset has no domains.")
        everything = Split.join([split, split.reserved]) if split.reserved else split
        own = everything.tags["domain"] == self.folder.lower()
        if not own.any():
            choices = ", ".join(np.unique(everything.tags["domain"]))
            raise ZooError(f"There is no domain '{self.folder}'. Choose from: {choices}.")
        return everything.take(own & np.isin(everything.labels["class"], split.labels["class"]))
