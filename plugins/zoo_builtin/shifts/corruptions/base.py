"""Severities, and their published parameters for three image sizes.

ImageNet-C's authors published parameters for 32, 64 and 224 px, and the nearest size's are used.
Corruptions act on [0, 1] images before normalisation, and are rounded to 8 bits. They are written
in torch because the `imagecorruptions` packages take one image at a time on the CPU, and would
bring in OpenCV and scikit-image. Only `pixelate` and `jpeg_compression` go through Pillow.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor

from zoo import ZooError
from zoo_builtin.shifts.appearance import Appearance

Severity = Annotated[int, Field(ge=1, le=5)]


class Corruption(Appearance):
    """A corruption with five severities."""

    citation = (
        "Hendrycks and Dietterich, Benchmarking neural network robustness "
        "to common corruptions and perturbations, 2019"
    )
    parameters: ClassVar[Mapping[int, Sequence[Any]]]
    """Each severity's parameters in CIFAR-C (32), ImageNet-C at 64 px, and ImageNet-C (224)."""

    severity: Severity | None = 5
    """From 1 to 5."""

    def severity_parameters(self, images: Tensor) -> Any:
        """This severity's parameters, from the table made for the nearest image size."""
        side = images.shape[-1]
        nearest = min(self.parameters, key=lambda size: max(size / side, side / size))
        return self.parameters[nearest][(self.severity or 5) - 1]


class _DefaultSeverity(IntEnum):
    """Tells the default from the same number typed, which other options would contradict."""

    HIGHEST = 5


class AlsoInEmnist(Corruption):
    """A corruption of which EMNIST-DA has its own version, with parameters and no severity."""

    former_defaults: ClassVar[Mapping[str, object]] = {"severity": None}
    emnist_options: ClassVar[tuple[str, ...]]
    """The options that set that version's parameters."""

    severity: Severity | None = _DefaultSeverity.HIGHEST
    """From 1 to 5, as in ImageNet-C. `null`, or any other option, gives EMNIST-DA's version."""

    def __post_init__(self) -> None:
        given = [name for name in self.emnist_options if getattr(self, name) is not None]
        if isinstance(self.severity, _DefaultSeverity):
            self.severity = None if given else int(self.severity)
        if self.severity is not None and given:
            raise ZooError(f"Give `severity` or `{given[0]}`, not both.")
