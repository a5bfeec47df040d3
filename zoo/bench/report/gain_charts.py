"""Two charts of a setting's methods: their gains, and their accuracy against their time."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from zoo.bench.report.costs import SHARING_NOTE
from zoo.bench.report.gains import Comparison, Gain
from zoo.bench.report.scores import Metric, percent
from zoo.bench.report.settings import Access
from zoo.pages.charts import Chart, chart, short
from zoo.pages.markup import sentence
from zoo.pages.palette import BLUE, INK, LINE, MUTED, ORANGE, PURPLE, SURFACE

MARKERS = {
    Access.NO_SOURCE: ("o", BLUE),
    Access.SOURCE_IMAGES: ("s", ORANGE),
    Access.LABELS: ("D", PURPLE),
}
ROW_HEIGHT = 0.24
"""In inches."""
LEAST_MILLISECONDS = 0.001


def gain_chart(comparison: Comparison) -> Chart:
    """A row for each method, under a heading for what it may see."""
    gains = [gain for gain in comparison.gains if not gain.is_baseline]
    rows: list[Access | Gain] = []
    for access in sorted({gain.access for gain in gains}):
        rows += [access, *(gain for gain in gains if gain.access == access)]

    def draw(figure: Figure, narrow: bool) -> None:
        figure.set_figheight(ROW_HEIGHT * len(rows) + 0.65)
        axes = figure.subplots()
        beside = axes.get_yaxis_transform()
        axes.axvline(0, color=INK, linewidth=0.8)
        for y, row in enumerate(rows):
            if isinstance(row, Access):
                axes.text(
                    -0.03,
                    y,
                    row.heading,
                    transform=beside,
                    ha="right",
                    va="center",
                    color=MUTED,
                    weight="bold",
                )
                continue
            (marker, colour), gain = MARKERS[row.access], row.overall
            seeds = 100 * np.array(row.seeds)
            axes.plot(
                [100 * gain.low, 100 * gain.high],
                [y, y],
                color=colour,
                alpha=0.35,
                linewidth=4,
                solid_capstyle="butt",
            )
            axes.plot(seeds, np.full(len(seeds), y), "|", color=colour, markersize=10)
            is_clear = gain.low > 0 or gain.high < 0
            axes.plot(100 * gain.mean, y, marker, color=colour, mfc=colour if is_clear else SURFACE)
            name = short(row.method, 17 if narrow else 44)
            axes.text(-0.03, y, name, transform=beside, ha="right", va="center")
            axes.text(1.02, y, f"{100 * gain.mean:+.1f}", transform=beside, va="center")
        axes.set(ylim=(len(rows) - 0.4, -0.5), yticks=[])
        axes.set_xlabel(f"points above {short(comparison.baseline, 18)}")
        axes.spines["left"].set_visible(False)
        guides = [y for y, row in enumerate(rows) if isinstance(row, Gain)]
        axes.hlines(guides, 0, 1, LINE, transform=beside, linewidth=0.6, zorder=0)

    note = "A bar is the 95% interval of the gain, and a mark is hollow if that covers zero."
    if any(gain.seeds for gain in gains):
        note += f" Each tick is one {comparison.unit}."
    return chart(f"Gain over {comparison.baseline}: {comparison.title}", draw, note)


def time_chart(comparison: Comparison, metric: Metric) -> Chart:
    """The names stand in a column, in the order of their marks, so that none hides another."""
    gains = sorted(comparison.gains, key=lambda gain: percent(gain.accuracy.mean, metric))
    times = [max(gain.milliseconds, LEAST_MILLISECONDS) for gain in gains]

    def draw(figure: Figure, narrow: bool) -> None:
        figure.set_figheight(max(2.9, 0.17 * len(gains) + 1))
        axes, legend = figure.subplots(), {}
        leader = {"arrowstyle": "-", "linewidth": 0.5, "alpha": 0.6, "relpos": (0, 0.5)}
        for place, (gain, x) in enumerate(zip(gains, times, strict=True)):
            (marker, colour), own = MARKERS[gain.access], gain.accuracy
            y, *ends = (percent(value, metric) for value in (own.mean, own.low, own.high))
            axes.plot([x, x], ends, color=colour, alpha=0.35, linewidth=2, solid_capstyle="butt")
            (legend[gain.access],) = axes.plot(x, y, marker, color=colour, mfc="none", mew=1.4)
            axes.annotate(
                short(gain.method, 15 if narrow else 36),
                (x, y),
                (1.04, (place + 0.5) / len(gains)),
                textcoords="axes fraction",
                va="center",
                arrowprops=leader | {"color": colour, "patchA": None, "shrinkA": 4, "shrinkB": 4},
            )
        axes.set(xscale="log", xlabel="milliseconds an image", ylabel=f"{metric} (%)")
        least, most = min(times), max(times)
        axes.set_xlim(least / 2, most * 2)
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if most > 30 * least else (1, 2, 5)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
        kinds = sorted(legend)
        figure.legend(
            [legend[kind] for kind in kinds],
            [kind.heading for kind in kinds],
            loc="outside upper left",
            ncols=3,
            handletextpad=0,
            columnspacing=0.8,
        )

    note = sentence(["a bar is the 95% interval", "time is on a log scale", SHARING_NOTE])
    return chart(f"Class {metric} against time taken: {comparison.title}", draw, note)
