"""Monitors' estimates of accuracy, beside the accuracy that the labels show."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from zoo.bench.report.results import ESTIMATE, Results
from zoo.bench.report.streams import colour
from zoo.pages.markup import Sheet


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


def estimate_figures(results: Results) -> Iterator[tuple[str, Figure]]:
    """A panel for each estimator, with a point for each cell."""
    if not (monitors := list(_by_monitor(results))):
        return
    figure = Figure((2.7 * len(monitors) + 0.4, 3), layout="constrained")
    panels = figure.subplots(1, len(monitors), squeeze=False, sharey=True)[0]
    for place, (axes, (name, cells)) in enumerate(zip(panels, monitors, strict=True)):
        points = 100 * cells
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        axes.vlines(points["accuracy"], points["low"], points["high"], colour(place), alpha=0.3)
        axes.plot(points["accuracy"], points["estimate"], ".", color=colour(place))
        axes.set(title=name, xlabel="accuracy (%)", xlim=(0, 100), ylim=(0, 100), aspect=1)
    panels[0].set_ylabel("estimate (%)")
    yield "Estimated against true class accuracy", figure
