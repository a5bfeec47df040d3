"""Characters over a picture, as in MNIST-M and EMNIST-DA."""

from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Generator, Tensor

from zoo import ZooError
from zoo_builtin.shifts.appearance import Appearance
from zoo_unit_surprise.shifts.textures import texture


class Background(Appearance):
    """The absolute difference of a random patch of a picture and the binarised image."""

    texture: Literal["crystals", "grass", "sky", "bricks", "oranges"] = "crystals"
    """A drawn picture."""
    image: Path | None = None
    """A picture of your own, in place of the texture."""

    def __post_init__(self) -> None:
        if self.image is not None:
            len(self._picture)  # An unreadable file is a mistake in the recipe.

    @cached_property
    def _picture(self) -> Tensor:
        if self.image is None:
            return texture(self.texture)
        try:
            with Image.open(self.image) as file:
                pixels = np.array(ImageOps.exif_transpose(file).convert("RGB"))
        except (OSError, Image.DecompressionBombError) as error:
            raise ZooError(f"Cannot read the picture {self.image}: {error}") from error
        return torch.from_numpy(pixels).permute(2, 0, 1) / 255

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        count, _, side, _ = images.shape
        picture, device = self._picture.to(images), images.device

        def random_span(extent: int) -> Tensor:
            starts = max(extent - side, 0) + 1
            start = torch.randint(starts, (count, 1), generator=generator, device=device)
            return (start + torch.arange(side, device=device)) % extent  # A small picture repeats.

        rows, columns = map(random_span, picture.shape[1:])
        patches = picture[:, rows[:, :, None], columns[:, None, :]].transpose(0, 1)
        return (patches - (images > 0.5).to(images)).abs()
