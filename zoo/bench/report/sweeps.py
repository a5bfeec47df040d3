"""Curves over a swept number: an option of a shift, or the shots."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from zoo.bench.report.results import Results
from zoo.bench.report.scores import Metric, Score, percent, scores
from zoo.bench.report.settings import (
    SETTING,
    baseline_of,
    group_rows,
    like_with_like,
    row_label,
    without,
)
from zoo.pages.charts import Chart, chart, short
from zoo.pages.palette import BLUE, GREEN, INK, ORANGE, PURPLE, RED

LOOKS = [(BLUE, "o"), (ORANGE, "s"), (GREEN, "^"), (PURPLE, "D"), (RED, "v")]
"""More methods than these go on in another chart."""
NOTE = "A bar is the 95% interval. The methods stand slightly apart, so that none hides another."

Points = Mapping[float, Mapping[str, Score]]
"""At each swept value, each method's score."""


def sweep_charts(results: Results, metric: Metric) -> Iterator[Chart]:
    """Those of every sweep."""
    yield from _against_shift_options(results, metric)
    yield from _against_shots(results, metric)


def _against_shift_options(results: Results, metric: Metric) -> Iterator[Chart]:
    """For each shift that sweeps one number, with a panel for each head."""
    shifts = {label: s for run in results.runs for label, s in run.manifest["shifts"].items()}
    places: dict[tuple[str, str], dict[str, float]] = {}
    for label, shift in shifts.items():
        for option, value in shift["swept"].items():
            if isinstance(value, int | float):
                others = [f"{key}={v}" for key, v in shift["swept"].items() if key != option]
                places.setdefault((" ".join([shift["name"], *others]), option), {})[label] = value
    for (name, option), values in places.items():
        table = like_with_like(results.table[results.table["shift"].isin(list(values))])
        table = table.assign(x=table["shift"].map(values))
        for title, rows in group_rows(table, SETTING):
            if rows["x"].nunique() > 1:
                panels = {str(head): part for head, part in rows.groupby("head", sort=False)}
                caption = f"{metric.capitalize()} against {option}: {name}, {title}"
                yield from _charts(results, caption, panels, option, metric)


def _against_shots(results: Results, metric: Metric) -> Iterator[Chart]:
    """The methods that had labels, with the baseline for reference."""
    table = like_with_like(results.table[results.table["head"] == "class"])
    table = table.assign(x=table["shots"])[table["shots"] > 0]
    for title, rows in group_rows(table, without("shots")):
        if rows["x"].nunique() > 1:
            levels = {f"{level}-level shifts": part for level, part in rows.groupby("level")}
            panels = (levels if len(levels) > 1 else {}) | {"all shifts": rows}
            caption = f"Class {metric} against shots: {title}"
            yield from _charts(results, caption, panels, "shots", metric)


def _charts(
    results: Results, caption: str, panels: Mapping[str, pd.DataFrame], axis: str, metric: Metric
) -> Iterator[Chart]:
    rows = pd.concat(panels.values())
    labels = {str(method): row_label(own) for method, own in rows.groupby("method", sort=False)}
    points = {
        title: {x: scores(results, own[own["x"] == x]) for x in sorted(own["x"].unique())}
        for title, own in panels.items()
    }
    baseline = [method for method in labels if method == baseline_of(rows)]
    others = [method for method in labels if method not in baseline]
    for start in range(0, max(len(others), 1), len(LOOKS)):
        looks = dict.fromkeys(baseline, (INK, "_")) | dict(zip(others[start:], LOOKS, strict=False))
        lines = [(method, labels[method], look[0], look[1]) for method, look in looks.items()]
        draw = partial(_draw, points, lines, axis, metric)
        yield chart(f"{caption} (continued)" if start else caption, draw, NOTE)


def _draw(
    panels: Mapping[str, Points],
    lines: Sequence[tuple[str, str, str, str]],
    axis: str,
    metric: Metric,
    figure: Figure,
    narrow: bool,
) -> None:
    """Each of the `lines` is a method, its label, its colour and its marker."""
    figure.set_figheight(2 * len(panels) + 0.2 * len(lines) + 0.3 if narrow else 3.3)
    shape = (len(panels), 1) if narrow else (1, len(panels))
    grid = figure.subplots(*shape, squeeze=False).flat
    for axes, (title, points) in zip(grid, panels.items(), strict=True):
        drawn = []
        for place, (method, _, colour, marker) in enumerate(lines):
            x = np.arange(len(points)) + 0.06 * (place - (len(lines) - 1) / 2)
            mean, low, high = np.array([_point(at.get(method), metric) for at in points.values()]).T
            axes.vlines(x, low, high, colour, alpha=0.4, linewidth=1.2)
            dashes = "--" if colour == INK else "-"
            drawn += axes.plot(x, mean, dashes, color=colour, marker=marker, ms=4.5, lw=1.2)
        axes.set_xticks(range(len(points)), [f"{value:g}" for value in points])
        axes.set(title=short(title), xlabel=axis, ylabel=f"{metric} (%)")
        axes.grid(axis="y", linewidth=0.6)
    names = [short(label, 36) for _, label, _, _ in lines]
    figure.legend(drawn, names, loc="outside lower center", ncols=1 if narrow else 3)


def _point(score: Score | None, metric: Metric) -> list[float]:
    """The mean and its interval. One with an unfinished cell is left out."""
    if score and score.mean is not None and score.is_whole:
        return [percent(score.mean, metric), *score.ends(metric)]
    return [np.nan] * 3
