"""What the learned rule does, drawn from stored arrays."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from zoo import Outcome
from zoo_builtin.monitors.surprise_figures import by_layer
from zoo_unit_surprise.methods.learned_rule.inputs import INPUTS

SMALLEST_STEP = 1e-4
"""Smaller steps are drawn at this."""
MOST_UNITS = 4000
"""In each panel, evenly spaced."""


def step_figure(outcomes: Sequence[Outcome]) -> Figure:
    """Each unit's step against each of its inputs, with a row for each level of shift."""
    levels = list(dict.fromkeys(outcome.level for outcome in outcomes))
    figure = Figure((10.5, 0.6 + 1.9 * len(levels)), layout="constrained")
    grid = figure.subplots(len(levels), len(INPUTS), sharex=True, sharey=True, squeeze=False)
    for row, level in zip(grid, levels, strict=True):
        own = [outcome for outcome in outcomes if outcome.level == level]
        inputs, steps = (_all_units(own, kind) for kind in ("inputs", "steps"))
        for axes, values in zip(row, inputs.T, strict=True):
            dots = axes.scatter(values, steps.clip(SMALLEST_STEP), 4, inputs[:, -1], linewidths=0)
        row[0].set(yscale="log", ylabel=f"step, {level}-level shifts" if level else "step")
        row[0].yaxis.set_major_formatter("{x:g}")
    for axes, name in zip(grid[-1], INPUTS, strict=True):
        axes.set_xlabel(name)
        axes.set_xticks([-2, 2], ["low", "high"])
    figure.colorbar(dots, ax=grid).set_ticks([-2, 2], labels=["first layer", "last layer"])
    return figure


def _all_units(outcomes: Sequence[Outcome], kind: str) -> np.ndarray:
    joined = np.concatenate([a for one in outcomes for a in by_layer(one, kind).values()])
    return joined[:: len(joined) // MOST_UNITS + 1]
