"""Open an image and turn it upright, whatever is wrong with its EXIF, XMP or colour profile.

Only the orientation is used. An ICC profile is not applied, because timm's and torchvision's
datasets and transformers' `load_image` apply none: models have learnt from the stored values.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from PIL import ExifTags, Image, TiffTags

ORIENTATION = ExifTags.Base.Orientation
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
XMP_KEYS = ("xmp", "XML:com.adobe.xmp")
"""Where Pillow keeps XMP in `Image.info`."""
JPEG_START = b"\xff\xd8"
JPEG_METADATA = (0xE1, 0xE2, 0xED)
"""The markers of EXIF and XMP, of ICC profiles, and of Photoshop's records."""
PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_METADATA = (b"eXIf", b"iCCP", b"tEXt", b"zTXt", b"iTXt", b"pHYs", b"gAMA", b"cHRM", b"sRGB")


def open_image(file: Path | IO[bytes], formats: Sequence[str] | None = None) -> Image.Image:
    """As Pillow's `Image.open`, but malformed metadata does not stop it."""
    allowed = None if formats is None else list(formats)
    try:
        return Image.open(file, formats=allowed)
    except (OSError, ValueError):
        with file.open("rb") if isinstance(file, Path) else nullcontext(file) as opened:
            parts = _split(opened)
        if not parts:
            raise
    return _join(parts, allowed)


def _join(parts: list[tuple[bytes, bool]], formats: list[str] | None) -> Image.Image:
    """The image of these parts, with no more of their metadata than may hold its orientation."""
    bare = b"".join(part for part, is_metadata in parts if not is_metadata)
    image = Image.open(BytesIO(bare), formats=formats)
    for part in (part for part, is_metadata in parts if is_metadata):
        if part[4:10] == b"Exif\0\0":
            image.info["exif"] = part[4:]
        elif part[4:8] == b"eXIf":
            image.info["exif"] = part[8:-4]
        elif b"tiff:Orientation" in part:
            image.info["xmp"] = part
    return image


def _split(file: IO[bytes]) -> list[tuple[bytes, bool]]:
    """The parts of a JPEG or PNG file, and whether each is metadata. Other formats have none."""
    file.seek(0)
    start = file.read(len(PNG_START))
    if not start.startswith((JPEG_START, PNG_START)):
        return []
    split = _png_chunks if start == PNG_START else _jpeg_segments
    return list(split(start + file.read()))


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bool]]:
    yield PNG_START, False
    at = len(PNG_START)
    while at + 8 <= len(content):
        length, name = struct.unpack_from(">I4s", content, at)
        yield content[at : at + length + 12], name in PNG_METADATA
        at += length + 12
    yield content[at:], False


def _jpeg_segments(content: bytes) -> Iterator[tuple[bytes, bool]]:
    yield JPEG_START, False
    at = len(JPEG_START)
    while at + 4 <= len(content):
        lead, marker, length = struct.unpack_from(">BBH", content, at)
        if lead != 0xFF or marker == 0xDA:  # The pixels begin.
            break
        yield content[at : at + length + 2], marker in JPEG_METADATA
        at += length + 2
    yield content[at:], False


def load_upright(image: Image.Image) -> Image.Image:
    """The decoded image, turned by its orientation if that can be read."""
    if image.format == "TIFF" and getattr(image, "tile", None):
        _keep_only_orientation(image)
    try:
        image.load()
    except (SyntaxError, ValueError):
        file = getattr(image, "fp", None)
        if image.format != "PNG" or not file or getattr(image, "tile", None):
            raise
        # A chunk after the pixels is malformed. This raises again if they are too.
        _join(_split(file), ["PNG"]).load()
    turn = TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _keep_only_orientation(tiff: Image.Image) -> None:
    """Pillow turns a TIFF as it loads it, and then fails on any malformed tag."""
    orientation = _orientation(tiff)
    for key in XMP_KEYS:
        tiff.info.pop(key, None)
    exif = tiff.getexif()
    for tag in (ORIENTATION, *TiffTags.TAGS_V2_GROUPS):
        if tag in exif:
            del exif[tag]
    if orientation in TURNS:
        exif[ORIENTATION] = orientation


def _orientation(image: Image.Image) -> Any:
    """That of EXIF, or else of XMP, which Pillow does not reach after a fault in the EXIF."""
    with suppress(Exception):  # Each malformed field has an error of its own.
        if orientation := image.getexif().get(ORIENTATION):
            return orientation
    with suppress(Exception):
        xmp_alone = Image.Image()
        xmp_alone.info = {key: image.info[key] for key in XMP_KEYS if key in image.info}
        return xmp_alone.getexif().get(ORIENTATION)
    return None
