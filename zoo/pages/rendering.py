"""Self-contained pages, and the pictures in them."""

from base64 import b64encode
from collections.abc import Iterable
from io import BytesIO
from typing import Any
from warnings import catch_warnings, filterwarnings

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image

from zoo.pages.markup import Bold, sentence


def render(template: str, **values: Any) -> bytes:
    """A page, in which every value is escaped."""
    pages = Environment(loader=PackageLoader("zoo.pages"), autoescape=True, trim_blocks=True)
    pages.filters["png"] = lambda content: f"data:image/png;base64,{b64encode(content).decode()}"
    pages.filters["sentence"] = sentence
    pages.tests["bold"] = lambda entry: isinstance(entry, Bold)
    return pages.get_template(f"{template}.html.jinja").render(values).encode(errors="replace")


def as_png(pixels: ArrayLike) -> bytes:
    """An (H, W, 3) uint8 image."""
    Image.fromarray(np.asarray(pixels)).save(png := BytesIO(), "png")
    return png.getvalue()


def drawn(figures: Iterable[tuple[str, Figure]]) -> list[tuple[str, bytes]]:
    """Each figure's caption and PNG.

    Give a generator. The figures are then built under these settings, in which a `$` in
    a user's label is not read as maths.
    """
    pictures = []
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing")  # Of a label in a script that the font lacks.
        for caption, figure in figures:
            figure.savefig(png := BytesIO(), format="png", dpi=120)
            pictures.append((caption, png.getvalue()))
    return pictures
