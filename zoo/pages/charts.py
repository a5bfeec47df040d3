"""Charts, drawn by matplotlib as SVG for a page and as PDF for a paper."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO, StringIO
from math import ceil
from threading import RLock
from typing import Any
from warnings import catch_warnings, filterwarnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from zoo.core.terminal import printable
from zoo.pages.palette import BLUE, GREEN, INK, LINE, MUTED, ORANGE, PURPLE, RED, SURFACE

WIDE, NARROW, HEIGHT = 8.0, 3.6, 2.8
"""In inches. At these widths a desktop and a phone both show the text at about its own size."""

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A `$` in a user's label is no formula.
    "text.usetex": False,
    "svg.fonttype": "none",  # Text stays text, which the browser sets in any script.
    "svg.image_inline": True,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "savefig.bbox": None,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PURPLE, RED, MUTED]),
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "text.color": INK,
    **dict.fromkeys(["axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], MUTED),
    **dict.fromkeys(["axes.edgecolor", "grid.color", "xtick.color", "ytick.color"], LINE),
    **dict.fromkeys(["figure.facecolor", "axes.facecolor"], SURFACE),
}
_DRAWING = RLock()
"""matplotlib's settings belong to the whole process, and a server draws in several threads."""


@dataclass(frozen=True)
class Chart:
    """One figure, in the forms that a page shows and offers."""

    caption: str
    svg: str
    pdf: bytes
    narrow_svg: str = ""
    """Laid out for a phone. A chart without one keeps its size there, and scrolls."""
    note: str = ""
    """How to read it."""


def chart(caption: str, draw: Callable[[Figure, bool], object], note: str = "") -> Chart:
    """Call `draw(figure, narrow)` on an empty figure for a desktop, and on one for a phone."""
    with _styled():
        wide, narrow = (Figure((width, HEIGHT), layout="constrained") for width in (WIDE, NARROW))
        draw(wide, False)
        draw(narrow, True)
        return Chart(caption, _svg(wide, caption), _pdf(wide), _svg(narrow, f"{caption}."), note)


def plugin_charts(figures: Iterable[tuple[str, Figure]]) -> list[Chart]:
    """Captioned figures, each at its own size. A generator's are built in the pages' style."""
    with _styled():
        return [Chart(caption, _svg(one, caption), _pdf(one)) for caption, one in figures]


def panels(figure: Figure, count: int, across: int, height: float) -> list[Axes]:
    """Fill the figure with panels that share their scales, each `height` inches high."""
    across = min(across, count)
    down = ceil(count / across)
    figure.set_figheight(down * height + 0.6)
    grid = list(figure.subplots(down, across, squeeze=False, sharex=True, sharey=True).flat)
    for place, axes in enumerate(grid):  # Ticks take most of the time, so only outer ones are kept.
        axes.set_visible(place < count)
        axes.xaxis.set(visible=place + across >= count)
        axes.yaxis.set(visible=place % across == 0)
        axes.xaxis.set_tick_params(labelbottom=True)
    return grid[:count]


def label_panels(figure: Figure, x: str, y: str) -> None:
    """Name the two axes that all panels share."""
    figure.supxlabel(x, color=MUTED, fontsize="medium")
    figure.supylabel(y, color=MUTED, fontsize="medium")


def short(text: str, most: int = 24) -> str:
    """A user's name for something, on one line. A long one keeps its two ends."""
    text = printable(text).replace("\n", " ")
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"


@contextmanager
def _styled() -> Iterator[None]:
    with _DRAWING, matplotlib.rc_context(STYLE), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing")  # Of a label in a script that the font lacks.
        yield


def _svg(figure: Figure, salt: str) -> str:
    """The <svg> element. `salt` keeps its ids apart from those of the page's other charts."""
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context({"svg.hashsalt": printable(salt)}):
        figure.savefig(text := StringIO(), format="svg", dpi=150, metadata=unsigned)
    figure.set_layout_engine("none")  # It is laid out now, which is half the time of saving it.
    return text.getvalue()[text.getvalue().index("<svg") :]


def _pdf(figure: Figure) -> bytes:
    figure.savefig(content := BytesIO(), format="pdf", dpi=150, metadata={"CreationDate": None})
    return content.getvalue()
