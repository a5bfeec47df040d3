"""Make a segment's images alike, where they differ more among themselves than the source's do.

One network cannot suit noisy and blurred images at once. So each image's colour and spectrum are
regressed on its pixel statistics, along the principal axes on which those vary too much, and a
linear filter takes out what the regression predicts.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_builtin.methods.auto.correction import MEMORY
from zoo_builtin.methods.auto.objective import WINDOW
from zoo_builtin.stats.pixel_reference import PixelReference
from zoo_builtin.stats.pixel_statistics import NAMES, pixel_statistics
from zoo_builtin.stats.spectrum import image_spectra, with_spectra_moved

LEAST_SPREAD = 5
"""It begins once an axis has this many times the source's variance. Most single shifts reach 4."""
OFFSET_SHARE = 0.5
"""That variance must also be this share of the squared distance from the source. It is when at
most two thirds of the images have one shift, and the rest are clean."""


class Equaliser:
    """Follows one segment."""

    def __init__(self, reference: PixelReference) -> None:
        self.reference = reference
        self.restart()

    def restart(self) -> None:
        """Forget the images so far."""
        self.points, self.spectra = np.empty((0, len(NAMES))), torch.empty(0)
        """Of the latest scenes."""
        self.originals: list[Tensor] = []
        """The latest WINDOW scenes as they came, which is how an export will meet them."""
        self.is_active = False
        """Whether it has begun to filter the segment's images."""

    def apply(self, images: Tensor, new_scene: np.ndarray) -> Tensor:
        """The next images, as the network is to see them."""
        points = self.reference.points(pixel_statistics(images))
        if len(firsts := np.flatnonzero(new_scene)):
            self.points = np.concatenate([self.points, points[firsts]])[-MEMORY:]
            self.originals = [*self.originals, *images[firsts[-WINDOW:]]][-WINDOW:]
            spectra = image_spectra(images[firsts])
            self.spectra = torch.cat([self.spectra.to(spectra), spectra])[-MEMORY:]
        if len(self.points) < WINDOW or (weights := self._weights(points)) is None:
            return images
        return with_spectra_moved(images, -images.new_tensor(weights) @ self.spectra.to(images))

    def _weights(self, points: np.ndarray) -> np.ndarray | None:
        """(images, scenes). Times the scenes' spectra, they give the excess in each image's."""
        count, known = len(self.points), self.reference
        scenes, sizes, axes = np.linalg.svd(self.points - self.points.mean(0), full_matrices=False)
        # The edge of Marchenko and Pastur's law: the largest variance that sampling alone gives.
        by_chance, sizes = known.variance * (1 + np.sqrt(known.freedom / count)) ** 2, sizes + 1e-9
        spreads = sizes**2 / count / by_chance
        offset = np.square(self.points.mean(0)).sum()
        self.is_active |= bool(spreads[0] > max(LEAST_SPREAD, OFFSET_SHARE * offset / by_chance))
        if not self.is_active:
            return None
        shares = (1 - 1 / spreads).clip(0)  # James and Stein's factor.
        # The source lies at 0. The aim is as near to it as a scene has come, so clean images stay.
        places = self.points @ axes.T
        aim = np.clip(0, places.min(0), places.max(0))
        return np.asarray(((points @ axes.T - aim) * shares / sizes) @ scenes.T)

    def state_dict(self) -> dict[str, Any]:
        """What the segment has changed."""
        return {
            "points": torch.tensor(self.points),
            "spectra": self.spectra.clone(),
            "originals": [image.clone() for image in self.originals],
            "active": self.is_active,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.points, self.spectra = state["points"].cpu().numpy(), state["spectra"]
        self.originals, self.is_active = state["originals"], state["active"]
