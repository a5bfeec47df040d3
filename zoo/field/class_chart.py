"""Two shares for each class, side by side: source and target, or before and after."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from zoo.pages.charts import Chart, chart, short
from zoo.pages.palette import BLUE, INK, MUTED, SURFACE

MOST_CLASSES = 12
ROW_HEIGHT = 0.38
"""In inches."""


class Shares(NamedTuple):
    """Of one class."""

    first: float
    second: float
    weight: float = 1
    """How much their difference counts, where only some classes can be shown."""


def class_chart(
    caption: str, classes: Mapping[str, Shares], sides: tuple[str, str], note: str = ""
) -> Chart:
    """From the greatest rise to the greatest fall. Of many classes, only those two ends."""
    names = sorted(classes, key=lambda name: -_rise(classes[name]))
    if len(names) > MOST_CLASSES:
        half = MOST_CLASSES // 2
        note = f"Of {len(names):,} classes, the {half} at each end by their change. {note}"
        names = names[:half] + names[-half:]
    first, second, _ = np.array([classes[name] for name in names]).T

    def draw(figure: Figure, narrow: bool) -> None:
        figure.set_figheight(ROW_HEIGHT * len(names) + 0.65)
        axes, rows = figure.subplots(), np.arange(len(names))
        hollow = axes.barh(rows - 0.2, first, 0.33, color=SURFACE, edgecolor=MUTED, linewidth=0.8)
        filled = axes.barh(rows + 0.2, second, 0.36, color=BLUE)
        for bars, colour in ((hollow, MUTED), (filled, INK)):
            axes.bar_label(bars, fmt="{:.1%}", padding=3, color=colour)
        axes.set_yticks(rows, [short(name, 16 if narrow else 36) for name in names], color=INK)
        longest = max(first.max(), second.max(), 0.01)
        axes.set(xlim=(0, longest * (1.3 if narrow else 1.1)), ylim=(len(names) - 0.45, -0.55))
        ticks = MaxNLocator(3 if narrow else 6, steps=[1, 2, 5, 10]).tick_values(0, longest)
        axes.set_xticks([tick for tick in ticks if 0 <= tick <= min(axes.get_xlim()[1], 1.001)])
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0 if longest > 0.06 else 1))
        axes.tick_params(axis="y", length=0)
        figure.legend([hollow[0], filled[0]], sides, loc="outside upper left", ncols=2, borderpad=0)

    return chart(caption, draw, note.strip())


def _rise(shares: Shares) -> float:
    return shares.weight * (shares.second - shares.first)
