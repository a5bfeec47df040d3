"""Accuracy along each stream."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from zoo.bench.report.results import Results
from zoo.bench.report.settings import SETTING, STREAM, group_rows, like_with_like, row_label
from zoo.bench.report.tables import stream_names

MAX_POINTS = 20
MIN_IMAGES_PER_POINT = 50
MAX_PANELS = 12
MAX_FIGURES = 6
PANELS_ACROSS = 3


def colour(place: int) -> tuple[float, float, float, float]:
    """The colour of the method at this place in the recipe."""
    return colormaps["tab20"](2 * place % 20 + place // 10 % 2)


def along_streams(results: Results) -> Iterator[tuple[str, Figure]]:
    """For each setting, a panel for each shift, from its first seed and repeat."""
    table = results.table[(results.table["head"] == "class") & (results.table["status"] == "ok")]
    for title, rows in list(group_rows(like_with_like(table), SETTING))[:MAX_FIGURES]:
        shifts = list(rows.groupby(STREAM, sort=False))[:MAX_PANELS]
        names = stream_names(results, rows)
        across, down = min(len(shifts), PANELS_ACROSS), ceil(len(shifts) / PANELS_ACROSS)
        figure = Figure((3.1 * across + 1.8, max(2.3 * down, 3.4)), layout="constrained")
        methods, lines = list(rows["method"].unique()), {}
        for place, (stream, own) in enumerate(shifts):
            axes = figure.add_subplot(down, across, place + 1)
            first = (own[["seed", "repeat"]] == own[["seed", "repeat"]].iloc[0]).all(axis=1)
            for row in own[first].to_dict("records"):
                is_baseline = row["method"] == row["baseline"]
                (lines[row_label(pd.DataFrame([row]))],) = axes.plot(
                    *_curve(results.hits(row).to_numpy()),
                    "--" if is_baseline else "-",
                    color="black" if is_baseline else colour(methods.index(row["method"])),
                    linewidth=1.2,
                    zorder=3 if is_baseline else 2,
                )
            axes.set_title(names[stream][:45], fontsize=9)
            axes.grid(alpha=0.25)
        figure.supxlabel("images seen", fontsize=9)
        figure.supylabel("accuracy (%)", fontsize=9)
        figure.legend(list(lines.values()), list(lines), loc="outside right center", frameon=False)
        yield f"Class accuracy along the stream: {title}", figure


def _curve(hits: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Where each of some equal parts of the stream ends, and its accuracy."""
    count = min(max(len(hits) // MIN_IMAGES_PER_POINT, 2), MAX_POINTS, len(hits))
    parts = np.array_split(hits, count)
    return np.cumsum([len(part) for part in parts]), [100 * part.mean() for part in parts]
