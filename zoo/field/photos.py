"""Users' images, encoded for a page."""

from pathlib import Path
from typing import NamedTuple, Self

from zoo.core.terminal import printable
from zoo.field.exhibits import Picture
from zoo.pages.rendering import as_jpeg, as_png

LONGEST_LOSSLESS = 128
"""A page enlarges an image of this size or less, and would enlarge JPEG's artefacts with it."""


class Photo(NamedTuple):
    """What the macro `photo` shows."""

    content: bytes
    media_type: str
    folder: str
    name: str

    @classmethod
    def of(cls, picture: Picture, longest: int = 400) -> Self:
        """Read its file, and shrink it if a side is over `longest`."""
        image, path = picture.read(longest), Path(picture.path)
        folder, name = printable(str(path.parent)), printable(path.name)
        if max(image.size) <= LONGEST_LOSSLESS:
            return cls(as_png(image), "image/png", folder, name)
        return cls(as_jpeg(image, longest), "image/jpeg", folder, name)
