"""Bring 16-bit, 32-bit and floating-point images to 8 bits.

Such a file does not say which values are black and white: a 12-bit camera fills a sixteenth of its
16 bits. The range is read from a dataset's values, and is the same for all of its images, so that
a dark image stays darker than a bright one.
"""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

Kind = Literal["integer", "float", "16-bit colour"]

USUAL_WHITES = (2**8, 2**10, 2**12, 2**14, 2**16)
OVERSHOOT = 0.1
"""Resampling and noise leave values up to this share outside their range. They are clipped."""
LEAST_FILLED = 1 / 8
"""Values that fill less than this of the nearest usual range are stretched to their extremes."""


class Levels(NamedTuple):
    """The values shown as black and white: x becomes ⌊256 (x - black) / (white - black)⌋."""

    black: float
    white: float

    def holds(self, low: float, high: float) -> bool:
        """Whether values between these extremes fit, but for some overshoot."""
        margin = OVERSHOOT * (self.white - self.black)
        return self.black - margin <= low and high <= self.white + margin


FULL_RANGE = Levels(0, 2**16)


def deep_kind(image: Image.Image) -> Kind | None:
    """The kind of an image with more than 8 bits a channel. Call it before the image is loaded."""
    if image.mode == "F":
        return "float"
    if image.mode.startswith("I"):
        return "integer"
    # Pillow opens 16-bit colour as 8-bit RGB. Only the decoder's raw mode shows the difference.
    tiles = getattr(image, "tile", None)
    return "16-bit colour" if tiles and re.search(r"RGBA?;16[BLN]", str(tiles[0][3])) else None


def extremes(image: Image.Image, kind: Kind) -> tuple[float, float]:
    """The image's least and greatest finite values."""
    values = _values(image, kind)
    if kind == "float":
        values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else (0, 0)


def levels_for(kind: Kind, ranges: Iterable[tuple[float, float]]) -> Levels:
    """The narrowest usual range that holds images with these extremes, or else the extremes."""
    lows, highs = zip(*ranges, strict=True)
    low, high = min(lows), max(highs)
    if kind == "float" and Levels(0, 1).holds(low, high):
        return Levels(0, 1)
    for white in USUAL_WHITES:
        fits = Levels(0, white).holds(low, high) and (kind == "float" or high < white)
        if fits and high >= LEAST_FILLED * white:
            return Levels(0, white)
    return Levels(low, high) if high > low else FULL_RANGE


def to_8_bits(image: Image.Image, kind: Kind, levels: Levels) -> Image.Image:
    """The image with these levels as black and white. NaN is black."""
    scale = 256 / (levels.white - levels.black)
    values = np.nan_to_num((_values(image, kind).astype(np.float32) - levels.black) * scale)
    shown = Image.fromarray(values.clip(0, 255).astype(np.uint8))
    if image.mode == "RGBA":
        shown.putalpha(image.getchannel("A"))
    elif kind == "16-bit colour" and "transparency" in image.info:
        shown.info["transparency"] = image.info["transparency"]
    return shown


def describe(kind: Kind, levels: Levels) -> str | None:
    """What was assumed, unless it is the file format's own full range."""
    if kind != "float" and levels == FULL_RANGE:
        return None
    bits = int(levels.white).bit_length() - 1
    is_usual = kind != "float" and levels.black == 0 and levels.white in USUAL_WHITES
    depth = f" as {bits}-bit" if is_usual else ""
    text = f"Reading {kind} images{depth}: {levels.black:g} is black and {levels.white:g} white."
    if kind == "16-bit colour":
        text += " Warning: only their upper 8 bits can be read. Save them at full range."
    return text


def _values(image: Image.Image, kind: Kind) -> np.ndarray:
    if kind == "16-bit colour":
        return np.asarray(image)[..., :3].astype(np.uint16) << 8
    return np.asarray(image)
