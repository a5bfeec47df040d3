"""Accuracy over time, along each stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zoo.bench.report.results import Results, Row, Stream
from zoo.bench.report.scores import Metric
from zoo.bench.report.settings import (
    SETTING,
    STREAM,
    access_of,
    baseline_of,
    group_rows,
    like_with_like,
    row_label,
)
from zoo.bench.report.tables import stream_names
from zoo.pages.charts import Chart, chart, label_panels, panels, short
from zoo.pages.palette import BLUE, INK, MUTED, WASH

MOST_POINTS = 60
IMAGES_PER_POINT = 64
SHORTEST_SEGMENT = 20
"""Shifts that last fewer images on average are interleaved, and their changes are not marked."""


@dataclass(frozen=True)
class Stretch:
    """A stream, or a part of one in which the shift stays the same."""

    name: str
    edges: np.ndarray
    """Of its windows, along the chart's axis, which counts images."""
    accuracy: dict[str, np.ndarray]
    """For each method, a row for each seed and repeat, and a column for each window."""


def stream_charts(results: Results, metric: Metric) -> Iterator[Chart]:
    """For each setting, a panel for each method, along its streams laid end to end."""
    table = results.table[(results.table["head"] == "class") & (results.table["status"] == "ok")]
    for title, rows in group_rows(like_with_like(table), SETTING):
        yield _chart(f"Class {metric} over time: {title}", rows, stretches(results, rows), metric)


def stretches(results: Results, rows: pd.DataFrame) -> list[Stretch]:
    """Those of one setting's finished rows, in order."""
    names, found = stream_names(results, rows), list[Stretch]()
    for stream, own in rows.groupby(STREAM, sort=False):
        cells: Sequence[Row] = own.to_dict("records")
        cuts = [_changes(results.stream(cell)) for cell in cells]
        if len(set(map(len, cuts))) > 1:  # Its seeds disagree on how often the shift changes.
            cuts = [cut[[0, -1]] for cut in cuts]
        pieces = [
            np.split(results.hits(cell).to_numpy(), cut[1:-1])
            for cell, cut in zip(cells, cuts, strict=True)
        ]
        first, most = results.stream(cells[0]), MOST_POINTS // (len(names) * len(pieces[0]))
        for place, draws in enumerate(zip(*pieces, strict=True)):
            shortest = min(map(len, draws))
            count = min(max(min(shortest // IMAGES_PER_POINT, most), 2), shortest)
            by_method: dict[str, list[list[float]]] = {}
            for cell, hits in zip(cells, draws, strict=True):
                windows = [window.mean() for window in np.array_split(hits, count)]
                by_method.setdefault(cell["method"], []).append(windows)
            start = found[-1].edges[-1] if found else 0
            segment = first.names[first.segments[cuts[0][place]]] if pieces[0][1:] else ""
            name = ": ".join(filter(None, [names[stream] * (len(names) > 1), segment]))
            edges = np.linspace(start, start + len(draws[0]), count + 1)
            found.append(Stretch(name, edges, {m: np.array(one) for m, one in by_method.items()}))
    return found


def _changes(stream: Stream) -> np.ndarray:
    """The stream's two ends, and between them the places at which its shift changes."""
    places = np.flatnonzero(np.diff(stream.segments)) + 1
    is_interleaved = len(stream.images) < SHORTEST_SEGMENT * (len(places) + 1)
    return np.array([0, *([] if is_interleaved else places), len(stream.images)])


def _chart(caption: str, rows: pd.DataFrame, parts: Sequence[Stretch], metric: Metric) -> Chart:
    access, baseline = access_of(rows), baseline_of(rows)
    methods = sorted(set(access) - {baseline} or access, key=list(access).index)
    methods.sort(key=access.__getitem__)
    has_baseline = baseline in access and baseline not in methods
    labels = {method: row_label(own) for method, own in rows.groupby("method")}
    has_streams = len(rows.drop_duplicates(STREAM)) > 1

    def draw(figure: Figure, narrow: bool) -> None:
        across = 1 if narrow else min(ceil(len(methods) / 3), 2 if len(methods) <= 12 else 3)
        grid = panels(figure, len(methods), across, height=1.0 if len(methods) > 3 else 1.5)
        for axes, method in zip(grid, methods, strict=True):
            shaded = [(part.edges[0], np.ptp(part.edges)) for part in parts[1::2]]
            axes.broken_barh(shaded, (0, 1), transform=axes.get_xaxis_transform(), color=WASH)
            x, mean, low, high = _curve(parts, method, metric)
            axes.fill_between(x, low, high, color=BLUE, alpha=0.2, linewidth=0)
            axes.plot(x, mean, color=BLUE, linewidth=1.8)
            if has_baseline:
                axes.plot(*_curve(parts, baseline, metric)[:2], "--", color=INK, linewidth=0.9)
            seen = f" · {access[method].heading.lower()}" if access[method] else ""
            title = short(labels[method], 36 - len(seen)) + seen
            axes.set_title(title, loc="left", pad=3, y=1)
        names = ["the method", short(baseline)][: 1 + has_baseline]
        figure.legend(grid[0].lines, names, loc="outside upper right", ncols=2, borderpad=0)
        grid[0].set_xlim(0, parts[-1].edges[-1])
        grid[0].locator_params(nbins=3 if across > 1 or narrow else 5)
        if parts[1:]:
            _name_stretches(grid[:across], parts, figure)
        x_label = "images, stream after stream" if has_streams else "images seen"
        label_panels(figure, x_label, f"{metric} (%)")

    note = "The solid line is the method's mean over all seeds and repeats, in a band that spans "
    note += f"them. The dashed line is {baseline}." if has_baseline else "them."
    note += " Each method starts afresh on each stream." if has_streams else ""
    return chart(caption, draw, note)


def _curve(parts: Sequence[Stretch], method: str, metric: Metric) -> np.ndarray:
    """Rows of x, mean, least and most in percent, with a gap after each stretch."""
    columns = []
    for part in parts:
        if (draws := part.accuracy.get(method)) is not None:
            draws = 100 * (draws if metric == "accuracy" else 1 - draws)
            middles = [(left + right) / 2 for left, right in pairwise(part.edges)]
            columns.append([middles, draws.mean(0), draws.min(0), draws.max(0)])
        columns.append([[np.nan]] * 4)
    return np.hstack(columns)


def _name_stretches(top_row: Sequence[Axes], parts: Sequence[Stretch], figure: Figure) -> None:
    """Above the panels: level if the names fit, else upright, and thinned out if need be."""
    inches, character, line = figure.get_figwidth() / len(top_row) - 0.6, 0.068, 0.13
    names = [short(part.name, 22) for part in parts]
    widths = [inches * np.ptp(part.edges) / parts[-1].edges[-1] for part in parts]
    fits = all(character * len(name) < width for name, width in zip(names, widths, strict=True))
    middles = [part.edges[[0, -1]].mean() for part in parts]
    step = 1 if fits else ceil(line * len(parts) / inches)
    room = line if fits else character * max(map(len, names))
    figure.set_figheight(figure.get_figheight() + room)
    for axes in top_row:
        for x, name in zip(middles[::step], names[::step], strict=True):
            axes.annotate(
                name,
                (x, 1),
                (0, 16),
                xycoords=axes.get_xaxis_transform(),
                textcoords="offset points",
                ha="center",
                va="bottom",
                rotation=0 if fits else 90,
                color=MUTED,
            )
