"""Figures 2, 3, 5 and 9 of *Unit-level surprise in neural networks*, from stored arrays."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from zoo import Outcome

MOST_SHIFTS = 12


def by_layer(outcome: Outcome, kind: str) -> dict[str, np.ndarray]:
    """One kind of array, for each layer in order."""
    named = ((name.partition("/"), array) for name, array in outcome.arrays.items())
    return {layer: array for (prefix, _, layer), array in named if prefix == kind}


def surprise_figures(outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Figure]]:
    """The map of every shift; histograms and patches of the first shift of each level."""
    if not outcomes:
        return
    yield "Surprise map, with the share of surprised units", _map(outcomes[:MOST_SHIFTS])
    firsts = {outcome.level: outcome for outcome in reversed(outcomes)}
    for one in reversed([one for level, one in firsts.items() if level or len(firsts) == 1]):
        yield f"Histograms of the most surprised units on {one.shift}", _histograms(one)
        yield f"Patches that most excite the most surprised units on {one.shift}", _patches(one)


def _map(outcomes: Sequence[Outcome]) -> Figure:
    """A panel for each shift, a column for each layer, and its units sorted within it."""
    layers = list(by_layer(outcomes[0], "surprise"))
    columns = min(len(outcomes), 6 if len(layers) <= 8 else 2)
    rows = -(-len(outcomes) // columns)
    size = (columns * max(1.6, 0.12 * len(layers)) + 1, rows * (2.1 if len(layers) <= 8 else 3))
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    alpha = max(float(outcomes[0].arrays["alpha"]), 1e-6)
    scale = LogNorm(alpha / 10, alpha * 100, clip=True)
    for axes, outcome in zip(grid, outcomes, strict=False):
        ranked = [
            np.quantile(scores, np.linspace(1, 0, 128), method="nearest")
            for scores in by_layer(outcome, "surprise").values()
        ]
        image = axes.imshow(
            np.stack(ranked, 1).clip(alpha / 10), norm=scale, aspect="auto", interpolation="nearest"
        )
        axes.set_xticks(range(len(layers)), layers, rotation=90, fontsize=7)
        axes.set(yticks=[], title=f"{outcome.shift}: {outcome.arrays['surprised_share']:.0%}")
    for axes in grid[len(outcomes) :]:
        axes.set_axis_off()
    figure.colorbar(image, ax=grid, label="surprise", format="%g").ax.axhline(alpha, color="red")
    return figure


def _histograms(outcome: Outcome) -> Figure:
    layers = list(by_layer(outcome, "patches"))
    figure = Figure((1.9 * len(layers) + 0.8, 2), layout="constrained")
    for axes, layer in zip(figure.subplots(1, len(layers), squeeze=False)[0], layers, strict=True):
        scores = outcome.arrays[f"surprise/{layer}"]
        for side in ("source", "target"):
            axes.stairs(
                outcome.arrays[f"{side}/{layer}"][scores.argmax()],
                fill=True,
                alpha=0.55,
                label=side,
            )
        axes.set_title(f"{layer}\nunit {scores.argmax()}: {scores.max():.2g}", fontsize=8)
        axes.set_xticks([1, 9], ["min", "max"])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _patches(outcome: Outcome) -> Figure:
    layers = by_layer(outcome, "patches")
    figure = Figure((4.5, 0.65 * len(layers)), layout="constrained")
    rows = figure.subplots(len(layers), squeeze=False)[:, 0]
    for axes, (layer, patches) in zip(rows, layers.items(), strict=True):
        framed = np.pad(patches, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=128)
        axes.imshow(np.hstack(list(framed)), interpolation="nearest")
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(layer, rotation=0, ha="right", va="center")
    return figure


def distance_figure(outcomes: Sequence[Outcome]) -> Figure:
    """How far each layer's units moved, on each shift."""
    outcomes, layers = outcomes[:MOST_SHIFTS], list(by_layer(outcomes[0], "moved"))
    figure = Figure((max(7, 0.25 * len(layers)), 2.8), layout="constrained")
    axes, width = figure.subplots(), 0.85 / len(outcomes)
    for place, outcome in enumerate(outcomes):
        moved = list(by_layer(outcome, "moved").values())
        offset = (place - (len(outcomes) - 1) / 2) * width
        colour = colormaps["Paired"](place)
        axes.bar(np.arange(len(layers)) + offset, moved, width, label=outcome.shift, color=colour)
    axes.set_xticks(range(len(layers)), layers, rotation=90 * (len(layers) > 8))
    axes.set_ylabel("mean distance moved")
    figure.legend(loc="outside right center", frameon=False)
    return figure
