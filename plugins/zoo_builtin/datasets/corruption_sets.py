"""What the published CIFAR-C and ImageNet-C files have in common.

They go with the holdout `published` and shifts such as `{use: domain, folder: fog_5}`. Every
corruption is made from the same photos. CIFAR-C's validation images are therefore its test photos
under other corruptions, and a divided stream may show one photo twice. ImageNet-C's validation
photos differ from its test photos for a `per_class` of up to 25.
"""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from zoo import Dataset


class CorruptionSet(Dataset):
    """Clean images to train on, and a domain for each corruption and severity."""

    citation = (
        "Hendrycks and Dietterich, Benchmarking neural network robustness "
        "to common corruptions and perturbations, 2019"
    )

    root: Path
    source: Path
    corruptions: tuple[str, ...] = ()
    """Those to load. By default, all that are there."""
    severities: tuple[Annotated[int, Field(ge=1, le=5)], ...] = (5,)
    """Those to load."""
    validation: tuple[str, ...] = ("gaussian_blur", "saturate", "spatter", "speckle_noise")
    """The corruptions that are for validation and not for testing: the authors' extra four."""

    def part_of(self, corruption: str) -> str:
        """The part that a corruption's images are in."""
        return "validation" if corruption in map(str.lower, self.validation) else "test"
