"""How an image of any shape becomes a model's input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import floor, isfinite
from typing import TYPE_CHECKING, Self

from PIL import Image, ImageOps

from zoo.core.errors import ZooError

if TYPE_CHECKING:
    from zoo.core.contracts.model import Model

Range = tuple[float, float]
"""The values shown as black and white: x becomes ⌊256 (x - black) / (white - black)⌋."""

STRIP_RATIO = 32
"""Of an image that is scaled to this many times the crop's area, only the crop is computed."""


def stated_ranges(pixel_range: Sequence[float] | None) -> dict[str, Range]:
    """A range that a person gives, for both kinds of image with over 8 bits a channel."""
    if pixel_range is None:
        return {}
    if not (
        len(pixel_range) == 2
        and all(map(isfinite, pixel_range))
        and pixel_range[0] < pixel_range[1]
    ):
        raise ZooError(
            "A pixel range is the value of black and the greater one of white, such as 0 and "
            f"4095: not {pixel_range}."
        )
    return dict.fromkeys(("float", "integer"), (float(pixel_range[0]), float(pixel_range[1])))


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
    does. `fit` is `center` in one resampling step, with no rounding.

    All but `fit` are a library's way to prepare a photo. They leave alone an image of exactly
    (height, width), which is one that has been prepared already, as ImageNet-C's have."""
    interpolation: str = "bicubic"
    fill: tuple[int, ...] = (0, 0, 0)
    """The colour of `border`'s padding."""
    pixel_ranges: Mapping[str, Range] = field(default_factory=dict, hash=False)
    """For `integer` and for `float` images of over 8 bits. Without one, each has its own."""

    @classmethod
    def of(cls, model: Model) -> Self:
        """The one that the model's weights expect."""
        fill = (255 * model.mean.flatten()).round().int().expand(3).tolist()
        padding = tuple(fill) if model.crop_mode == "border" else cls.fill
        mode, ranges = model.crop_mode, dict(model.pixel_ranges)
        return cls(*model.shape, model.crop, mode, model.interpolation, padding, ranges)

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
        elif image.size != shape:
            image = self._scale_and_cut(image, self.crop, method)
        if self.height != self.width:
            # Methods rely on square images. Repeating rows or columns loses nothing, and the
            # model's body samples the original ones back.
            image = image.resize((self.size, self.size), Image.Resampling.NEAREST)
        return image

    def _scale_and_cut(self, image: Image.Image, crop: float, method: int) -> Image.Image:
        wide, high = self._scaled_shape(*image.size, crop)
        left, top = self._offset(wide, self.width), self._offset(high, self.height)
        cut = Image.new("RGB", (self.width, self.height), self.fill)
        if wide * high * crop**2 <= STRIP_RATIO * self.width * self.height:
            cut.paste(image.resize((wide, high), method), (-left, -top))
            return cut
        x0, x1 = max(left, 0), min(left + self.width, wide)
        y0, y1 = max(top, 0), min(top + self.height, high)
        near_left, near_right, box_left, box_right = _origin(x0, x1, image.width, wide)
        near_top, near_bottom, box_top, box_bottom = _origin(y0, y1, image.height, high)
        near = image.crop((near_left, near_top, near_right, near_bottom))
        kept = near.resize((x1 - x0, y1 - y0), method, (box_left, box_top, box_right, box_bottom))
        cut.paste(kept, (x0 - left, y0 - top))
        return cut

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


def _origin(start: int, stop: int, length: int, scaled: int) -> tuple[int, int, float, float]:
    """The original pixels that a span of a scaled axis needs, and where it lies among them."""
    begin, end = start * length / scaled, stop * length / scaled
    reach = 3 * max(length / scaled, 1) + 1  # That of Lanczos, the widest filter.
    first, last = max(floor(begin - reach), 0), min(floor(end + reach), length)
    return first, last, begin - first, end - first
