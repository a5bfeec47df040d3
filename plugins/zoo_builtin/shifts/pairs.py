"""What the two holdouts of the semantic-shift paper share."""

from math import ceil
from typing import Annotated

import numpy as np
from pydantic import Field

from zoo import Collection, Holdout

CITATION = "Learning to adapt to semantic shift (anonymous submission)"


class PairHoldout(Holdout):
    """Sizes the parts as the paper's section 3.1 does."""

    citation = CITATION

    test: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The least share of all images that the test part gets."""
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The least share of the rest that the validation part gets."""


def images_for_share(share: float, count: int) -> int:
    """The fewest images that make up this share of `count`."""
    return max(ceil(round(share * count, 9)), 1)


def pairs_of(data: Collection) -> tuple[np.ndarray, np.ndarray]:
    """The distinct combinations of labels, (pairs, heads), and which one each image has."""
    pairs, pair_of = np.unique(np.stack(list(data.labels.values()), 1), axis=0, return_inverse=True)
    return pairs, pair_of.ravel()
