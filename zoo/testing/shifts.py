"""What every shift and holdout must do."""

from collections.abc import Callable
from dataclasses import replace
from unittest import SkipTest

import numpy as np
import torch

from zoo.core.contracts.shift import Holdout, Shift
from zoo.core.contracts.split import Split
from zoo.core.errors import ZooError
from zoo.data.batches import images_of
from zoo.data.splits import Parts, divide, draw
from zoo.testing.bench import CLASSES, require, sample


def drawn(shift: Shift, data: Split | None = None, seed: int = 0) -> Split:
    """The shift of a split from which the last class was held out."""
    data = data or sample()
    held = data.labels["class"] == CLASSES - 1
    try:
        return draw(replace(data.take(~held), reserved=data.take(held)), shift.for_smoke(), seed)
    except ZooError as error:
        raise SkipTest(f"It refuses the sample data: {error}") from error


def pixels_of(split: Split) -> torch.Tensor:
    return split._images.read(np.arange(len(split)))


def _require_sound_alterations(shift: Shift, count: int) -> None:
    """Look at what they return, before it is clipped and rounded."""
    for treatment in images_of(drawn(shift)).treatments:
        images = pixels_of(sample())[:count]
        for step in treatment:
            altered = step.alter(images.clone(), torch.Generator().manual_seed(0))
            require(altered.shape == images.shape, "It changes the images' shape.")
            require(altered.isfinite().all(), "Some of its pixels are not finite.")
            images = altered.clamp(0, 1)


def outputs_are_finite(shift: Shift) -> None:
    _require_sound_alterations(shift, 32)


def batches_of_one_work(shift: Shift) -> None:
    _require_sound_alterations(shift, 1)


def a_seed_reproduces(shift: Shift) -> None:
    first, second = drawn(shift), drawn(shift)
    require(
        torch.equal(pixels_of(first), pixels_of(second)),
        "Two draws differ. Take random numbers only from the `rng` and the generator given.",
    )


def inputs_stay_unchanged(shift: Shift) -> None:
    data, fresh = sample(), sample()
    pixels_of(drawn(shift, data))
    same = all(np.array_equal(own, fresh.labels[head]) for head, own in data.labels.items())
    require(same and torch.equal(pixels_of(data), pixels_of(fresh)), "It changed the dataset.")


def _divided(holdout: Holdout, data: Split) -> Parts:
    return divide(data._data, images_of(data).pixels, holdout.for_smoke())


def parts_are_disjoint(holdout: Holdout) -> None:
    try:
        _divided(holdout, sample())
    except ZooError as error:
        raise AssertionError(error) from error


def a_seed_reproduces_the_parts(holdout: Holdout) -> None:
    first, second = (vars(_divided(holdout, sample())).values() for _ in range(2))
    require(
        all(
            np.array_equal(a._images.index, b._images.index)
            for a, b in zip(first, second, strict=True)
        ),
        "Two divisions differ. Take random numbers only from the `rng` given.",
    )


def labels_stay_unchanged(holdout: Holdout) -> None:
    _divided(holdout, data := sample())
    same = all(np.array_equal(own, sample().labels[head]) for head, own in data.labels.items())
    require(same, "It changed the dataset's labels.")


SHIFT_CHECKS: list[Callable[[Shift], None]] = [
    outputs_are_finite,
    batches_of_one_work,
    a_seed_reproduces,
    inputs_stay_unchanged,
]
HOLDOUT_CHECKS: list[Callable[[Holdout], None]] = [
    parts_are_disjoint,
    a_seed_reproduces_the_parts,
    labels_stay_unchanged,
]
