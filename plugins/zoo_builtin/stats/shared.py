"""Let a method and a monitor that read the same batch share their measurements of it."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import ref

from torch import Tensor

Result = TypeVar("Result")


def once_a_batch(measurement: Callable[[Tensor], Result]) -> Callable[[Tensor], Result]:
    """Remember the result for the last tensor. Neither may then be changed in place."""
    last: tuple[ref[Tensor], Result] | None = None

    @wraps(measurement)
    def remembering(images: Tensor) -> Result:
        nonlocal last
        known = last  # Another thread may replace it.
        if known is None or known[0]() is not images:
            last = known = ref(images), measurement(images)
        return known[1]

    return remembering
