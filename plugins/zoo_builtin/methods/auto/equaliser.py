"""Filter a segment's images towards the source's colour and spectrum.

Noise, blur, haze and low contrast are largely changes of the spectrum, which a network's channels
can only rescale once they have mixed its frequencies. The filter undoes what the images share. If
each has its own shift, its spectrum is predicted from its pixel statistics, along the principal
axes on which those vary more than the source's do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo import Source
from zoo_builtin.methods.auto.correction import MEMORY
from zoo_builtin.methods.auto.objective import WINDOW
from zoo_builtin.methods.auto.reference import floored
from zoo_builtin.stats.pixel_reference import PixelReference
from zoo_builtin.stats.pixel_statistics import NAMES, pixel_statistics
from zoo_builtin.stats.spectrum import COLOURS, image_spectra, with_spectra_moved

STRENGTH = 0.7
"""The share of one shift's gap that it closes. All would amplify what a blur has left as noise.
A prediction for mixed shifts is cautious already, so that is undone in full."""
LEAST_SPREAD = 5
"""The shifts are mixed if an axis has this many times the source's variance. Most single ones
reach 4."""
OFFSET_SHARE = 0.5
"""That variance must also be this share of the squared distance from the source. It is when at
most two thirds of the images have one shift, and the rest are clean."""


def calibrate_equaliser(source: Source) -> dict[str, Tensor]:
    """The mean and the variance of the source's `image_spectra`."""
    spaced = source.train.batch[:: -(-len(source.train) // MEMORY)]
    spectra = torch.cat([image_spectra(part.images) for part in spaced.split(WINDOW)])
    return {"spectrum": torch.stack([spectra.mean(0), spectra.var(0, correction=0)])}


@dataclass(frozen=True)
class Filter:
    """It never changes, so one thread may use it while another makes the next."""

    reference: PixelReference
    move: Tensor
    """What it adds to each image's `image_spectra`."""
    slopes: Tensor | None = None
    """If the shifts are mixed, it also adds the image's point times these."""

    def __call__(self, images: Tensor) -> Tensor:
        moves = self.move[None]
        if self.slopes is not None:
            points = self.reference.points(pixel_statistics(images))
            moves = moves + self.move.new_tensor(points) @ self.slopes
        return with_spectra_moved(images, moves.to(images))


class Equaliser:
    """Follows one segment. Once it has begun to filter, it goes on."""

    def __init__(self, calibration: Mapping[str, Tensor]) -> None:
        self.reference = PixelReference.restore(calibration)
        self.usual, self.variance = calibration["spectrum"]
        self.restart()

    def restart(self) -> None:
        """Forget the images so far."""
        self.points = np.empty((0, len(NAMES)))
        self.spectra = self.usual.new_empty(0, len(self.usual))
        """Of the latest scenes."""
        self.is_far, self.is_mixed = False, False
        """Whether the images' mean spectrum is unusual, and whether their shifts differ."""

    def observe(self, scenes: Tensor) -> None:
        """Take in the next ones."""
        points = self.reference.points(pixel_statistics(scenes))
        self.points = np.concatenate([self.points, points])[-MEMORY:]
        self.spectra = torch.cat([self.spectra, image_spectra(scenes).to(self.usual)])[-MEMORY:]
        self.is_far = self.is_far or self._lies_far()
        self.is_mixed = self.is_mixed or self._varies_widely()

    def _lies_far(self) -> bool:
        """Farther than a typical source image does, so that no mix of classes is the cause.

        The mean colour does not count: correcting the moments undoes a tint, and can be exported.
        """
        squares = (self.spectra.mean(0) - self.usual).square() / floored(self.variance)
        return bool(squares[COLOURS:].mean() > 1 + 1 / len(self.spectra))

    def _varies_widely(self) -> bool:
        if len(self.points) < WINDOW:
            return False
        centre = self.points.mean(0)
        greatest = np.linalg.norm(self.points - centre, 2) ** 2 / len(self.points)
        return bool(greatest > max(LEAST_SPREAD * self._by_chance, OFFSET_SHARE * centre @ centre))

    def filter(self) -> Filter | None:
        """For the scenes so far, if they need one."""
        move = self.usual - self.spectra.mean(0)
        if not self.is_mixed:
            return Filter(self.reference, STRENGTH * move) if self.is_far else None
        centre = self.points.mean(0)
        scenes, sizes, axes = np.linalg.svd(self.points - centre, full_matrices=False)
        sizes = sizes + 1e-9
        shares = (1 - self._by_chance * len(scenes) / sizes**2).clip(0)  # James and Stein's factor.
        slopes = -move.new_tensor(axes.T * shares / sizes @ scenes.T) @ self.spectra
        return Filter(self.reference, move - move.new_tensor(centre) @ slopes, slopes)

    @property
    def _by_chance(self) -> float:
        """The edge of Marchenko and Pastur's law: the largest variance that sampling gives."""
        known = self.reference
        return float(known.variance * (1 + np.sqrt(known.freedom / len(self.points))) ** 2)

    def state_dict(self) -> dict[str, Any]:
        """What the segment has changed."""
        points, spectra = torch.tensor(self.points), self.spectra.clone()
        return {"points": points, "spectra": spectra, "far": self.is_far, "mixed": self.is_mixed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.points, self.spectra = state["points"].cpu().numpy(), state["spectra"]
        self.is_far, self.is_mixed = state["far"], state["mixed"]
