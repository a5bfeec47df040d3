"""Corruptions that swell and fade."""

from dataclasses import fields, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from zoo import Shift, ZooError
from zoo_builtin.shifts.sequence import Sequence
from zoo_builtin.shifts.stream import Stream

SEVERITIES = (1, 2, 3, 4, 5, 4, 3, 2, 1)


class Gradual(Sequence):
    """Each corruption in turn rises from severity 1 to 5, and falls back."""

    citation = "Wang et al., Continual test-time domain adaptation, 2022"
    example = "shifts: [fog, snow]"

    shifts: Annotated[tuple[Shift, ...], Field(min_length=1)]
    """Shifts that have a `severity`."""

    def __post_init__(self) -> None:
        if not all("severity" in (field.name for field in fields(s)) for s in self.shifts):
            raise ZooError("Each of its shifts must have a `severity`, as fog and snow do.")

    def extend(self, stream: Stream, rng: np.random.Generator) -> Stream:
        shifts: tuple[Any, ...] = self.shifts
        steps = tuple(replace(shift, severity=level) for shift in shifts for level in SEVERITIES)
        return Sequence(shifts=steps, images=self.images, passes=self.passes).extend(stream, rng)
