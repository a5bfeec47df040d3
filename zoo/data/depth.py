"""Bring 16-bit, 32-bit and floating-point images to 8 bits.

Such a file does not say which values are black and white: a 12-bit camera fills a sixteenth of its
16 bits. So that range is part of a model's preprocessing, fixed once from its training images. For
a model that records none, each image's range is read from that image alone.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from zoo.core.contracts.resize import Range
from zoo.core.progress import note_once

USUAL_INTEGER_RANGES = tuple((0.0, 2.0**bits) for bits in (8, 10, 12, 14, 16))
USUAL_FLOAT_RANGES = ((0.0, 1.0), (-1.0, 1.0), *USUAL_INTEGER_RANGES)
TWELVE_BITS = (0.0, 2.0**12)
SIXTEEN_BITS = (0.0, 2.0**16)
OVERSHOOT = 0.1
"""Resampling and noise leave values up to this share outside their range. They are clipped."""
LEAST_FILLED = 1 / 8
"""Training images that span less of the nearest usual range are stretched to their extremes."""


@dataclass(frozen=True)
class DeepImage:
    """An image's stored values, (H, W) or (H, W, 3), and what its file says of them."""

    values: np.ndarray
    alpha: np.ndarray | None = None
    is_packed_12_bit: bool = False
    white_is_zero: bool = False

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        """A grey, RGB or RGBA array, with its channels last. Alpha spans its type's whole range."""
        if array.shape[2:] != (4,):
            return cls(array)
        opaque = 1 if array.dtype.kind == "f" else np.iinfo(array.dtype).max
        return cls(array[..., :3], (array[..., 3] * (256 / opaque)).clip(0, 255).astype(np.uint8))

    @property
    def kind(self) -> str:
        """`integer` or `float`. A model has a range for each."""
        return "float" if self.values.dtype.kind == "f" else "integer"

    def extremes(self) -> Range | None:
        """Its least and greatest finite values, if it has any."""
        return _extremes(self._black_is_zero(None))

    def to_8_bits(self, ranges: Mapping[str, Range]) -> Image.Image:
        """At the range that a model records for its kind, or else at its own. NaN is black."""
        recorded = ranges.get(self.kind)
        values = self._black_is_zero(recorded)
        black, white = recorded or self._own_range(values)
        levels = (values.astype(np.result_type(values, np.float32)) - black) * (
            256 / (white - black)
        )
        if recorded and np.mean(np.abs(levels - 128) > 256) > 0.5:
            note_once(
                f"Warning: an image lies mostly far outside the model's range for {self.kind} "
                f"images, {black:g} to {white:g}, and is clipped to it."
            )
        if self.white_is_zero and values.dtype.kind != "u":
            levels = 256 - levels
        shown = Image.fromarray(np.nan_to_num(levels, copy=False).clip(0, 255).astype(np.uint8))
        if self.alpha is not None:
            shown.putalpha(Image.fromarray(self.alpha))
        return shown

    def _black_is_zero(self, recorded: Range | None) -> np.ndarray:
        """Unsigned values, inverted if 0 is white. Others have no greatest value to count from."""
        if not (self.white_is_zero and self.values.dtype.kind == "u"):
            return self.values
        may_be_12_bit = self.values.max() < 2**12 and (not recorded or recorded[1] <= 2**12)
        return 2**12 - 1 - self.values if self.is_packed_12_bit or may_be_12_bit else ~self.values

    def _own_range(self, values: np.ndarray) -> Range:
        if self.is_packed_12_bit:
            return TWELVE_BITS
        low, high = _extremes(values) or (0, 0)
        # Editors widen 8 bits to 16 by repeating the byte, and such an image may well be dark.
        if self.kind == "integer" and 0 <= low <= high < 2**16 and not (values % 257).any():
            return SIXTEEN_BITS
        found = _narrowest_range(self.kind, low, high, least_filled=0)
        if found not in (SIXTEEN_BITS, (0, 1)):
            note_once(
                f"The model records no range for {self.kind} images of over 8 bits, so each is "
                "read at the narrowest that holds its own values. Where brightness matters, "
                "give --pixel-range BLACK WHITE, or pixel_range in zoo.load."
            )
        return found


def is_deep_array(array: np.ndarray, ranges: Mapping[str, Range]) -> bool:
    """Whether it is to be read as a deep file is. Floats without a recorded range are in [0, 1]."""
    if array.dtype.kind == "f":
        return "float" in ranges
    return array.dtype.kind in "iu" and array.dtype.itemsize in (2, 4)


def shared_ranges(images: Iterable[tuple[str, Range]]) -> dict[str, Range]:
    """For each kind, one range for all these images, which are given by kind and extremes."""
    by_kind: dict[str, list[float]] = {}
    for kind, extremes in images:
        by_kind.setdefault(kind, []).extend(extremes)
    return {
        kind: _narrowest_range(kind, min(values), max(values), LEAST_FILLED)
        for kind, values in sorted(by_kind.items())
    }


def describe(kind: str, pixel_range: Range) -> str | None:
    """What was assumed, unless it is the full 16 bits."""
    if kind == "integer" and pixel_range == SIXTEEN_BITS:
        return None
    black, white = pixel_range
    is_usual = kind == "integer" and pixel_range in USUAL_INTEGER_RANGES
    depth = f" as {int(white).bit_length() - 1}-bit" if is_usual else ""
    return f"Reading {kind} images{depth}: {black:g} is black and {white:g} white."


def _narrowest_range(kind: str, low: float, high: float, least_filled: float) -> Range:
    """The first usual range that holds these extremes and is filled by them, or else they."""
    for black, white in USUAL_FLOAT_RANGES if kind == "float" else USUAL_INTEGER_RANGES:
        fits_above = high <= (1 + OVERSHOOT) * white if kind == "float" else high < white
        if fits_above and low >= black - OVERSHOOT * (high - black):
            if high == low or high - low >= least_filled * (white - black):
                return black, white
            break
    return (low, high) if high > low else SIXTEEN_BITS


def _extremes(values: np.ndarray) -> Range | None:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else None
