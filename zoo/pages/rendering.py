"""Self-contained pages, and the pictures in them."""

import re
import shlex
from base64 import b64encode
from functools import cache, partial
from io import BytesIO
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from numpy.typing import ArrayLike
from PIL import Image

from zoo.pages import markup
from zoo.pages.palette import DARK


def render(template: str, **values: Any) -> bytes:
    """A page, in which every value is escaped."""
    return _pages().get_template(f"{template}.html.jinja").render(values).encode(errors="replace")


def as_png(pixels: Image.Image | ArrayLike) -> bytes:
    """An (H, W, 3) uint8 image."""
    Image.fromarray(np.asarray(pixels)).save(png := BytesIO(), "png")
    return png.getvalue()


def as_jpeg(image: Image.Image | ArrayLike, longest: int = 480) -> bytes:
    """A photo, shrunk if a side has more pixels than `longest`."""
    photo = image if isinstance(image, Image.Image) else Image.fromarray(np.asarray(image))
    photo = photo.convert("RGB")
    photo.thumbnail((longest, longest))
    photo.save(jpeg := BytesIO(), "jpeg", quality=85)
    return jpeg.getvalue()


def file_stem(title: str) -> str:
    """A name for the file of a table or chart, which is safe on any system."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:180] or "zoo"


def _data_uri(content: bytes | str, media_type: str) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return f"data:{media_type};base64,{b64encode(data).decode()}"


@cache
def _pages() -> Environment:
    pages = Environment(loader=PackageLoader("zoo.pages"), autoescape=True, trim_blocks=True)
    pages.globals["dark_colours"] = DARK
    pages.filters.update(
        data_uri=_data_uri,
        png=partial(_data_uri, media_type="image/png"),
        jpeg=partial(_data_uri, media_type="image/jpeg"),
        file_stem=file_stem,
        percent=lambda share, digits=0: f"{share:.{digits}%}",
        shell=lambda word: shlex.quote(str(word)),
        around_commands=re.compile(r"`(zoo [^`]*)`").split,
        sentence=markup.sentence,
        latex=lambda sheet: markup.latex([sheet]),
        csv=markup.csv,
    )
    pages.tests["bold"] = lambda entry: isinstance(entry, markup.Bold)
    pages.tests["heading"] = lambda entry: isinstance(entry, markup.Heading)
    return pages
