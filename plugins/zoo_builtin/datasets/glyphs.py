"""Characters in several typefaces, drawn on the spot."""

import hashlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Annotated, Self

import numpy as np
import PIL
from PIL import Image, ImageDraw, ImageFont
from pydantic import Field

from zoo import Collection, Dataset

CHARACTERS = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabdefghnqrt"
"""EMNIST's 47 classes, so that its recipes run on glyphs too."""

STYLES = {
    "sans": "DejaVuSans",
    "bold": "DejaVuSans-Bold",
    "italic": "STIXGeneralItalic",
    "serif": "DejaVuSerif",
    "oblique": "DejaVuSans-BoldOblique",
    "typewriter": "cmtt10",
}
"""Typefaces that come with matplotlib."""

CANVAS = 64
_FREETYPE = Lock()


class Glyphs(Dataset):
    """47 characters in 6 typefaces, warped and scratched. Needs no download."""

    size: Annotated[int, Field(ge=8, le=1024)] = 28
    """Images are resized to a square of this many pixels a side."""
    per_pair: Annotated[int, Field(ge=1, le=1000)] = 40
    """Images of each character in each typeface."""
    styles: Annotated[int, Field(ge=1, le=len(STYLES))] = len(STYLES)
    """How many of the typefaces to use."""

    def for_smoke(self) -> Self:
        return replace(self, size=32, per_pair=5, styles=3)

    def load(self) -> Collection:
        styles = list(STYLES)[: self.styles]
        shape = (len(CHARACTERS), len(styles), self.per_pair)
        character, style, copy = np.indices(shape).reshape(3, -1)

        def read(place: int) -> Image.Image:
            rng = np.random.default_rng([character[place], style[place], copy[place]])
            return _distort(_render(CHARACTERS[character[place]], styles[style[place]]), rng)

        fonts = hashlib.sha256(b"".join(_font_file(name).read_bytes() for name in styles))
        return Collection(
            read=read,
            fingerprint=f"{shape} {fonts.hexdigest()} {PIL.__version__}",
            labels={"class": character, "attribute": style},
            classes={"class": list(CHARACTERS), "attribute": styles},
        )


def _font_file(style: str) -> Path:
    import matplotlib  # Planning a run need not wait for it.

    return Path(matplotlib.get_data_path(), "fonts", "ttf", f"{STYLES[style]}.ttf")


@cache
def _render(character: str, style: str) -> Image.Image:
    """The character, white on black, centred."""
    with _FREETYPE:
        font = ImageFont.truetype(_font_file(style), 48)
        left, top, right, bottom = font.getbbox(character)
        image = Image.new("L", (CANVAS, CANVAS))
        corner = ((CANVAS - left - right) / 2, (CANVAS - top - bottom) / 2)
        ImageDraw.Draw(image).text(corner, character, fill=255, font=font)
    return image


def _distort(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Turn, warp and scratch it, so that neighbours such as 0, O and Q are confused."""
    angle = rng.normal(0, 0.2)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    corners = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) * rng.uniform(0.8, 1.1)
    corners = (corners @ turn + rng.normal(0, 0.14, (4, 2)) + 1) * CANVAS / 2
    image = image.transform(
        image.size, Image.Transform.QUAD, corners.ravel().tolist(), Image.Resampling.BILINEAR
    )
    pen = ImageDraw.Draw(image)
    pen.line(rng.uniform(8, CANVAS - 8, 4).tolist(), fill=0, width=int(rng.integers(4, 10)))
    pen.line(rng.uniform(8, CANVAS - 8, 4).tolist(), fill=255, width=int(rng.integers(1, 5)))
    return image
