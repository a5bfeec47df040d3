"""The report's figures: curves over swept values, samples of shifts, and the methods' own."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from zoo.bench.recipe.retired import MAP_DRAWERS, bare_name
from zoo.bench.report.estimates import estimate_figures
from zoo.bench.report.monitors import Observation
from zoo.bench.report.results import Results
from zoo.bench.report.settings import (
    SETTING,
    group_rows,
    like_with_like,
    per_holdout,
    row_label,
    without,
)
from zoo.bench.report.streams import along_streams, colour
from zoo.core import registry
from zoo.core.contracts.method import Outcome
from zoo.core.progress import note

Captioned = Iterator[tuple[str, Figure]]

MAX_SAMPLED_SHIFTS = 20


def figures(results: Results, observed: Sequence[Observation]) -> Captioned:
    """Every figure, with its caption."""
    yield from _against_shift_options(results)
    yield from _against_shots(results)
    yield from along_streams(results)
    yield from _by_methods(results)
    yield from estimate_figures(results)
    yield from _by_monitors(observed)
    yield from _samples(results)


def _against_shift_options(results: Results) -> Captioned:
    """A figure for each shift that sweeps one number, with a panel for each head."""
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
                yield f"Accuracy against {option}: {name}, {title}", _curves(panels, option)


def _against_shots(results: Results) -> Captioned:
    """The methods that had labels, with the baseline for reference."""
    table = like_with_like(results.table[results.table["head"] == "class"])
    table = table.assign(x=table["shots"])[table["shots"] > 0]
    for title, rows in group_rows(table, without("shots")):
        if rows["x"].nunique() > 1:
            levels = {f"{level}-level shifts": part for level, part in rows.groupby("level")}
            panels = (levels if len(levels) > 1 else {}) | {"all shifts": rows}
            yield f"Class accuracy against shots: {title}", _curves(panels, "shots")


def _curves(panels: dict[str, pd.DataFrame], axis: str) -> Figure:
    figure = Figure((3.1 * len(panels) + 1.8, 3.4), layout="constrained")
    lines = {}
    for axes, (title, rows) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for place, (method, own) in enumerate(rows.groupby("method", sort=False)):
            # A point with an unfinished cell is left out, not averaged over the rest.
            curve = 100 * own.groupby("x")["accuracy"].agg(lambda cells: cells.mean(skipna=False))
            is_baseline = bool((own["baseline"] == method).any())
            (lines[row_label(own)],) = axes.plot(
                curve.index,
                curve,
                color="black" if is_baseline else colour(place),
                linestyle="--" if is_baseline else "-",
                marker="" if is_baseline else "osD^v"[place % 5],
                markersize=5,
                markerfacecolor="none",  # So that lines which coincide both show.
                zorder=3 if is_baseline else 2,
            )
        ticks = sorted(rows["x"].unique())
        if ticks[0] > 0 and ticks[-1] >= 10 * ticks[0]:
            axes.set_xscale("log")
            axes.minorticks_off()
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set(title=title, xlabel=axis)
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("accuracy (%)")
    figure.legend(list(lines.values()), list(lines), loc="outside right center", frameon=False)
    return figure


def _by_methods(results: Results) -> Captioned:
    """What each method draws from its first seed and repeat, at the setting's first shots."""
    table = results.table[(results.table["head"] == "class") & (results.table["status"] == "ok")]
    for title, rows in group_rows(table, per_holdout(without("shots", "setting"))):
        for method, own in rows.groupby("method", sort=False):
            own = own[own["shots"] == own["shots"].iloc[0]].drop_duplicates("shift")
            first = own.iloc[0]
            described = results.runs[first["run"]].manifest["methods"]
            use = described[f"{method} {first['selected']}".strip()]["use"]
            monitor = MAP_DRAWERS.get(bare_name(use))
            kind, use = ("monitor", monitor) if monitor else ("method", use)
            yield from _by_plugin(kind, use, _outcomes(results, own), row_label(own), title)


def _by_monitors(observed: Sequence[Observation]) -> Captioned:
    """What each monitor draws from its reports on the baseline's cells."""
    outcomes: dict[tuple[str, str, str], list[Outcome]] = {}
    for one in observed:
        if one.is_reference:
            place = (one.use, f"{one.monitor} on {one.method}", one.setting)
            outcomes.setdefault(place, []).append(Outcome(one.shift, one.level, one.report.arrays))
    for (use, label, title), own in outcomes.items():
        yield from _by_plugin("monitor", use, own, label, title)


def _by_plugin(
    kind: str, use: str, outcomes: Sequence[Outcome], label: str, title: str
) -> list[tuple[str, Figure]]:
    try:
        component: Any = registry.find(kind, use).load()
        return [(f"{text} ({label}; {title})", one) for text, one in component.figures(outcomes)]
    except Exception as error:  # A plugin's drawing must not cost the user the report.
        note(f"No figures from '{label}': {error}")
        return []


def _outcomes(results: Results, rows: pd.DataFrame) -> Sequence[Outcome]:
    return [
        Outcome(
            row["shift"],
            row["level"] if isinstance(row["level"], str) else None,
            results.runs[row["run"]].folder.arrays(row["key"], "method/"),
        )
        for row in rows.to_dict("records")
    ]


def _samples(results: Results) -> Captioned:
    strips: dict[str, dict[str, np.ndarray]] = {}
    for run in results.runs:
        last = {}
        for label, shift in run.manifest["shifts"].items():
            # Of a swept number, such as a severity, only the last value. Of domains, each.
            words = [value for value in shift["swept"].values() if isinstance(value, str)]
            last[shift["name"], *words] = (label, shift)
        for label, shift in last.values():
            if (images := run.folder.samples(shift["samples"])) is not None:
                strips.setdefault(run.manifest["data"], {})[label] = np.hstack(list(images))
    for data, found in strips.items():
        shown = list(found.items())[:MAX_SAMPLED_SHIFTS]
        figure = Figure((7, 0.6 * len(shown)), layout="constrained")
        rows = figure.subplots(len(shown), squeeze=False)[:, 0]
        for axes, (label, strip) in zip(rows, shown, strict=True):
            axes.imshow(strip, interpolation="nearest")
            axes.set(xticks=[], yticks=[])
            axes.set_ylabel(label.replace(" ", "\n")[:60], rotation=0, ha="right", va="center")
        yield f"Samples from along each shift's stream: {data}", figure
