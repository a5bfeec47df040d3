"""How an image of any shape becomes a model's input."""

from __future__ import annotations

from dataclasses import dataclass
from math import floor
from typing import TYPE_CHECKING, Self

from PIL import Image, ImageOps

if TYPE_CHECKING:
    from zoo.contracts.model import Model


@dataclass(frozen=True)
class Resize:
    """Scale an image to (height, width) / crop, and keep its central (height, width) pixels."""

    height: int
    width: int
    crop: float | None = None
    """None stretches the whole image."""
    mode: str = "fit"
    """`center` scales until the image covers that size, `border` until it fits inside, and `squash`
    stretches it, each as timm does. `center_floor` rounds the crop's offset down, as transformers
    does. `fit` is `center` in one resampling step, with no rounding."""
    interpolation: str = "bicubic"
    fill: tuple[int, ...] = (0, 0, 0)
    """The colour of `border`'s padding."""

    @classmethod
    def of(cls, model: Model) -> Self:
        """The one that the model's weights expect."""
        fill = (255 * model.mean.flatten()).round().int().expand(3).tolist()
        padding = tuple(fill) if model.crop_mode == "border" else cls.fill
        return cls(*model.shape, model.crop, model.crop_mode, model.interpolation, padding)

    @property
    def size(self) -> int:
        """The side of the result, which is always square."""
        return max(self.height, self.width)

    @property
    def least_side(self) -> int:
        """A JPEG may be decoded at a fraction of its size while both sides stay this long."""
        return 2 * self.size if self.mode == "fit" else round(3 * self.size / (self.crop or 1))

    def apply(self, image: Image.Image) -> Image.Image:
        """The resized RGB image."""
        shape, method = (self.width, self.height), Image.Resampling[self.interpolation.upper()]
        if not self.crop:
            image = image.resize(shape, method)
        elif self.mode == "fit":
            image = ImageOps.fit(image, shape, method, bleed=(1 - self.crop) / 2)
        else:
            scaled = image.resize(self._scaled_shape(*image.size, self.crop), method)
            left = self._offset(scaled.width, self.width)
            top = self._offset(scaled.height, self.height)
            image = Image.new("RGB", shape, self.fill)
            image.paste(scaled, (-left, -top))
        if self.height != self.width:
            # Methods rely on square images. Repeating rows or columns loses nothing, and the
            # model's body samples the original ones back.
            image = image.resize((self.size, self.size), Image.Resampling.NEAREST)
        return image

    def _scaled_shape(self, width: int, height: int, crop: float) -> tuple[int, int]:
        # The 1e-6 keeps 224 / (224 / 232) from rounding down to 231.
        wide, high = (floor(side / crop + 1e-6) for side in (self.width, self.height))
        if self.mode == "squash":
            return wide, high
        if self.mode != "border" and wide == high:
            return wide * width // min(width, height), high * height // min(width, height)
        ratio = (max if self.mode == "border" else min)(width / wide, height / high)
        return max(round(width / ratio), 1), max(round(height / ratio), 1)

    def _offset(self, scaled: int, kept: int) -> int:
        """Where the kept pixels begin along one axis. It is negative where there is padding."""
        if scaled < kept:
            return -((kept - scaled) // 2)
        return (scaled - kept) // 2 if self.mode == "center_floor" else round((scaled - kept) / 2)
