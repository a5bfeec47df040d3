"""A stream's accuracy and drift over time."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from zoo.engine.scoring.intervals import Interval
from zoo.field.status import Moment, Period
from zoo.pages.charts import Chart, chart
from zoo.pages.palette import BLUE, GREEN, INK, MUTED, ORANGE

PANEL_HEIGHT = 1.15
LABEL_GAP = 0.04
"""Periods that begin closer together than this share of the axis show only the later's number."""
TIME_FORMATS = ["%Y", "%b", "%d", "%H:%M", "%H:%M", "%H:%M:%S"]
"""For ticks that are years, months, days, hours, minutes or seconds apart."""
NOTE = (
    "Bands are 90% intervals, and a gap is a time with no figure. A numbered line begins a period, "
    "which is shaded while the images were shifted. Drift is how far the latest images lie from "
    "the usual ones, from 0 to 1."
)


@lru_cache(8)
def history_chart(
    name: str, history: tuple[Moment, ...], periods: tuple[Period, ...]
) -> Chart | None:
    """A panel for each figure that was ever known. An idle stream's is not drawn again."""
    drifts = [None if m.drift is None else Interval(m.drift, m.drift, m.drift) for m in history]
    panels = [
        ("Accuracy, measured by labels", [moment.measured for moment in history], GREEN, "-"),
        ("Accuracy, estimated without labels", [m.estimated for m in history], BLUE, "--"),
        ("Drift from the usual images", drifts, MUTED, "-"),
    ]
    panels = [panel for panel in panels if any(panel[1])]
    if not panels:
        return None
    times = _days([moment.time for moment in history])

    def draw(figure: Figure, narrow: bool) -> None:
        figure.set_figheight(0.4 + PANEL_HEIGHT * len(panels))
        column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, (title, values, colour, dash) in zip(column, panels, strict=True):
            axes.set_title(title, loc="left", fontweight="bold")
            _draw_steps(axes, times, values, colour, dash)
            _mark_periods(axes, periods, times, numbered=axes is column[-1])
            if values is not drifts:
                axes.yaxis.set_major_formatter(PercentFormatter(1))
        zone = datetime.now().astimezone().tzinfo
        ticks = dates.AutoDateLocator(zone, minticks=2, maxticks=4 if narrow else 8)
        column[-1].xaxis.set_major_locator(ticks)
        formatter = dates.ConciseDateFormatter(ticks, zone, TIME_FORMATS)
        column[-1].xaxis.set_major_formatter(formatter)

    return chart(f"History of {name}", draw, NOTE)


def _days(seconds: Sequence[float]) -> np.ndarray:
    """Times since the epoch, in the unit of matplotlib's dates."""
    return np.asarray(dates.date2num((1000 * np.array(seconds)).astype("datetime64[ms]")))


def _draw_steps(
    axes: Axes, times: np.ndarray, values: Sequence[Interval | None], colour: str, dash: str
) -> None:
    """Each figure holds until the next moment, and the last is a dot."""
    rows = np.array([(own.value, own.low, own.high) if own else [np.nan] * 3 for own in values])
    x, (value, low, high) = times.repeat(2)[1:], rows.repeat(2, 0)[:-1].T
    axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.plot(x, value, dash, color=colour)
    axes.plot(x[-1], value[-1], "o", color=colour, markersize=4, clip_on=False)
    axes.set(xlim=(times[0], max(times[-1], times[0] + 5 / 86400)), ylim=(-0.02, 1.02))
    axes.set_yticks([0, 0.5, 1])
    axes.grid(axis="y")


def _mark_periods(
    axes: Axes, periods: Sequence[Period], times: np.ndarray, *, numbered: bool
) -> None:
    starts = _days([period.time for period in periods]).clip(times[0], times[-1])
    ends = [*starts[1:], times[-1]]
    spans = [(a, b - a) for a, b, one in zip(starts, ends, periods, strict=False) if one.shifted]
    axes.broken_barh(spans, (-1, 3), color=ORANGE, alpha=0.1, linewidth=0)
    axes.vlines(starts[1:], -1, 2, color=MUTED, linewidth=0.7)
    for number, (start, end) in enumerate(zip(starts, ends, strict=False), 1):
        has_room = number == len(periods) or end - start > LABEL_GAP * (times[-1] - times[0])
        if numbered and has_room and len(periods) > 1:
            axes.annotate(
                str(number), (start, 1), (3, -1), textcoords="offset points", va="top", color=INK
            )
