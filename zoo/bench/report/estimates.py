"""Monitors' estimates of accuracy, beside the accuracy that the labels show."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from zoo.bench.report.results import ESTIMATE, Results
from zoo.pages.charts import Chart, chart, label_panels, panels, short
from zoo.pages.markup import Sheet
from zoo.pages.palette import BLUE, MUTED


def _by_monitor(results: Results) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each estimator, the `accuracy`, `estimate`, `low` and `high` of each finished cell."""
    cells = results.table[results.table["head"] == "class"].drop_duplicates("key")
    for column in results.estimate_columns:
        name = column.removeprefix(ESTIMATE)
        own = cells.rename(
            columns={column: "estimate", f"low:{name}": "low", f"high:{name}": "high"}
        )
        yield (
            name,
            own[["accuracy", "estimate", "low", "high"]].astype(float).dropna(subset="estimate"),
        )


def estimate_sheets(results: Results) -> list[Sheet]:
    """One table of the estimators' errors, or none if no monitor estimates."""
    rows = [["monitor", "cells", "mean error", "bias", "largest error", "within interval", "width"]]
    for name, cells in _by_monitor(results):
        errors = 100 * (cells["estimate"] - cells["accuracy"])
        row = [name, str(len(cells)), f"{errors.abs().mean():.1f}", f"{errors.mean():+.1f}"]
        row += [f"{errors.abs().max():.1f}", "", ""]
        if len(ranged := cells.dropna()):
            holds = ranged["accuracy"].between(ranged["low"], ranged["high"])
            width = 100 * (ranged["high"] - ranged["low"]).median()
            row[-2:] = f"{holds.mean():.0%}", f"{width:.1f}"
        rows.append(row)
    notes = ["bias is the estimate less the truth", "width is the median of the 90% intervals"]
    return [Sheet("over all methods and shifts", rows, notes)] if rows[1:] else []


def estimate_charts(results: Results) -> Iterator[Chart]:
    """A panel for each estimator, with a point for each cell."""

    def draw(figure: Figure, narrow: bool) -> None:
        grid = panels(figure, len(monitors), across=1 if narrow else 3, height=2.6)
        for axes, (name, cells) in zip(grid, monitors, strict=True):
            points = 100 * cells
            axes.axline((0, 0), slope=1, color=MUTED, linewidth=0.8)
            axes.vlines(points["accuracy"], points["low"], points["high"], BLUE, alpha=0.35)
            axes.plot(points["accuracy"], points["estimate"], ".", color=BLUE)
            axes.set(title=short(name), xlim=(0, 100), ylim=(0, 100))
        label_panels(figure, "accuracy (%)", "estimate (%)")

    if monitors := list(_by_monitor(results)):
        note = "Each point is a cell, with its 90% interval. A right estimate lies on the diagonal."
        yield chart("Estimated against true class accuracy", draw, note)
