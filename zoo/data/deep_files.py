"""Read all the bits of an image with more than 8 a channel, where Pillow alone would not."""

import re
import sys
from typing import Any

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from zoo.data.depth import DeepImage
from zoo.data.metadata import load_upright, open_image

WHITE_IS_ZERO, BLACK_IS_ZERO = 0, 1
"""Values of a TIFF's PhotometricInterpretation."""
UNSIGNED = 1
"""The default of a TIFF's SampleFormat."""
DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA|[RGBA]);16[BLN]")
"""Pillow's raw modes that keep only the upper byte of each value."""

# Pillow opens only some of the deep grey TIFFs in which 0 is white, and inverts none of them.
for (_order, _photometric, *_layout), _modes in list(TiffImagePlugin.OPEN_INFO.items()):
    if _photometric == BLACK_IS_ZERO and _modes[0][0] in "IF":
        _key: Any = (_order, WHITE_IS_ZERO, *_layout)
        TiffImagePlugin.OPEN_INFO.setdefault(_key, _modes)


def is_deep(image: Image.Image) -> bool:
    """Whether it has over 8 bits a channel. Once loaded, 16-bit colour no longer has."""
    if image.mode[0] in "IF":
        return True
    tiles = _corrected_tiles(image) if image.mode in ("RGB", "RGBA") else []
    return bool(tiles and DEEP_COLOUR.fullmatch(_raw_mode(tiles[0])))


def read_deep(image: Image.Image) -> DeepImage:
    """The upright values of an image that `is_deep`."""
    tags, alpha = getattr(image, "tag_v2", {}), None
    if tiles := _corrected_tiles(image):
        image.tile = tiles  # type: ignore[attr-defined]
    if image.mode[0] in "IF":
        values = np.asarray(load_upright(image))
    else:
        lower = _lower_bytes(image, tiles)
        upper = np.asarray(load_upright(image))
        values = upper[..., :3].astype(np.uint16) << 8 | lower
        alpha = upper[..., 3] if image.mode == "RGBA" else None
    if "transparency" in image.info:  # One value, or one colour.
        is_shown = np.atleast_3d(values != image.info["transparency"]).any(2)
        alpha = np.where(is_shown, 255, 0).astype(np.uint8)
    if tags and image.mode == "I" and tags.get(Tag.SampleFormat, (UNSIGNED,))[0] == UNSIGNED:
        values = values.view(np.uint32)  # Pillow has only signed 32-bit integers.
    return DeepImage(
        values,
        alpha,
        is_packed_12_bit=tags.get(Tag.BitsPerSample) == (12,),
        white_is_zero=tags.get(Tag.PhotometricInterpretation) == WHITE_IS_ZERO,
    )


def _lower_bytes(image: Image.Image, tiles: list[Any]) -> np.ndarray:
    """Of 16-bit colour. Told the opposite byte order, Pillow keeps these instead of the upper."""
    again: Any = open_image(image.fp)  # type: ignore[attr-defined]
    again.info = dict(image.info)
    if _raw_mode(tiles[0]) == "LA;16B":  # It has no opposite, but its four bytes pass for RGBA.
        again.tile = [_with_raw_mode(tile, "RGBA") for tile in tiles]
        return np.asarray(load_upright(again))[..., 1:2]
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    again.tile = [_with_raw_mode(t, _raw_mode(t)[:-1] + opposite[_raw_mode(t)[-1]]) for t in tiles]
    return np.asarray(load_upright(again))[..., :3]


def _corrected_tiles(image: Image.Image) -> list[Any]:
    """Pillow's plan for decoding the file, mended where it misreads deep values."""
    tags: Any = getattr(image, "tag_v2", {})
    tiles = []
    for tile in getattr(image, "tile", None) or ():
        decoder, mode = tile[0], _raw_mode(tile)
        if decoder == "raw" and mode in tuple("RGBA") and tags.get(Tag.BitsPerSample, [8])[0] == 16:
            # Colour planes stored apart are taken for 8-bit ones.
            tiles.append(_with_raw_mode(tile, f"{mode};16{'B' if tags.prefix == b'MM' else 'L'}"))
        elif decoder == "libtiff" and mode in ("I;16BS", "I;32BS", "F;32BF"):
            # libtiff has already put the bytes into the machine's order.
            tiles.append(_with_raw_mode(tile, mode.replace("B", "N")))
        elif decoder == "ppm" and tile[3] == ("RGB", 2**16 - 1):
            tiles.append(_tile_like(tile, "raw", ("RGB;16B", 0, 1)))
        else:
            tiles.append(tile)
    return tiles


def _raw_mode(tile: Any) -> str:
    """A tile is a decoder, a box, an offset, and the raw mode alone or with more arguments."""
    return str(tile[3][0] if isinstance(tile[3], tuple) and tile[3] else tile[3])


def _with_raw_mode(tile: Any, mode: str) -> Any:
    return _tile_like(tile, tile[0], (mode, *tile[3][1:]) if isinstance(tile[3], tuple) else mode)


def _tile_like(tile: Any, decoder: str, arguments: object) -> Any:
    fields = (decoder, tile[1], tile[2], arguments)
    return tile._make(fields) if hasattr(tile, "_make") else fields  # Plain before Pillow 11.
