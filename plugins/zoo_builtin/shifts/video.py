"""A camera that lingers."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Generator, Tensor
from torch.nn.functional import pad

from zoo import Shift, Split


class Video(Shift):
    """Each image is a scene that is held for some frames, with camera shake and sensor noise."""

    frames: Annotated[int, Field(ge=1, le=1000)] = 10
    """How long each scene is held."""
    scenes: PositiveInt | None = None
    """At most this many: the first. By default every image is one."""
    jitter: Annotated[float, Field(ge=0, le=0.5)] = 0.03
    """A frame is moved along each axis by up to this share of its side, in whole pixels."""
    noise: Annotated[float, Field(ge=0, le=1)] = 0.01
    """The standard deviation of the Gaussian noise on each pixel, of which white is 1."""

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        held = np.arange(len(split))[: self.scenes].repeat(self.frames)
        return split.take(held).alter(self.alter, rng)

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        """Each frame, shaken and noisy in its own way."""
        (count, _, _, side), device = images.shape, images.device
        most = round(self.jitter * side)
        corners = torch.randint(2 * most + 1, (2, count, 1), generator=generator, device=device)
        rows, columns = corners + torch.arange(side, device=device)
        padded = pad(images, (most,) * 4, "replicate").movedim(1, -1)
        frames = torch.arange(count, device=device)[:, None, None]
        moved = padded[frames, rows[:, :, None], columns[:, None]].movedim(-1, 1)
        return moved + self.noise * torch.randn(moved.shape, generator=generator, device=device)
