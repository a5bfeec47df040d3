"""What a model knows of the data on which it is right."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Reference:
    """A summary of a model's source or, once it is adapted, of its target. It holds no images.

    Nobody changes one, so copies of a model share it.
    """

    written_by: Literal["train", "adapt", "export"]
    """With `adapt` it describes a target, and the source is no longer the model's normal state."""
    fitted_by: tuple[str, ...] = ()
    """The methods that have trained the weights on unlabelled images, oldest first."""
    taught: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long), repr=False)
    """Checksums of the images whose labels have trained the model. They cannot grade it."""

    parts: Mapping[str, Mapping[str, Tensor]] = field(default_factory=dict, repr=False)
    """Components' calibrations, each under its `reference_part`."""
    labels_are_answers: bool = False
    """Whether the model's own answers stood in for labels that the data lacked."""
    class_counts: tuple[int, ...] = ()
    """For each output of the head `class`, how many of the images have that label."""
    accuracy: tuple[float, float, float] | None = None
    """On this data, with the ends of its 90% interval. Never of images that trained the model."""
    is_measured: bool = False
    """Whether labels gave that accuracy. If not, it is what `zoo adapt` estimated."""
    scene_limit: float | None = None
    """How near distinct images of this data come, for `find_scenes`."""
    model_checksum: str = ""
    """Of the weights and preprocessing that it describes."""

    def history(self) -> Self:
        """Only what stays true when the model changes: how its weights came about."""
        return type(self)(written_by=self.written_by, fitted_by=self.fitted_by, taught=self.taught)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
