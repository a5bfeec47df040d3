"""All of the report's charts, the methods' and monitors' own among them."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from zoo.bench.recipe.retired import MAP_DRAWERS, bare_name
from zoo.bench.report.contents import Contents
from zoo.bench.report.estimates import estimate_charts
from zoo.bench.report.gain_charts import gain_chart, time_chart
from zoo.bench.report.monitors import Observation
from zoo.bench.report.results import Results
from zoo.bench.report.settings import group_rows, per_holdout, row_label, without
from zoo.bench.report.streams import stream_charts
from zoo.bench.report.sweeps import sweep_charts
from zoo.core import registry
from zoo.core.contracts.method import Outcome
from zoo.core.progress import note
from zoo.pages.charts import Chart, plugin_charts


def figures(contents: Contents) -> dict[str, list[Chart]]:
    """By the part of the page in which they stand."""
    results, metric = contents.results, contents.metric
    compared = [comparison for comparison in contents.comparisons if comparison.gains[1:]]
    return {
        "gains": [gain_chart(comparison) for comparison in compared],
        "sweeps": list(sweep_charts(results, metric)),
        "streams": list(stream_charts(results, metric)),
        "times": [time_chart(comparison, metric) for comparison in compared],
        "methods": list(_by_methods(results)),
        "monitors": [*estimate_charts(results), *_by_monitors(contents.observations)],
    }


def _by_methods(results: Results) -> Iterator[Chart]:
    """What each method draws from its first seed and repeat, at the setting's first shots."""
    table = results.table[(results.table["head"] == "class") & (results.table["status"] == "ok")]
    for title, rows in group_rows(table, per_holdout(without("shots", "setting"))):
        for _, own in rows.groupby("method", sort=False):
            own = own[own["shots"] == own["shots"].iloc[0]].drop_duplicates("shift")
            use = results.method_use(own.iloc[0].to_dict())
            monitor = MAP_DRAWERS.get(bare_name(use))
            kind, use = ("monitor", monitor) if monitor else ("method", use)
            yield from _by_plugin(kind, use, _outcomes(results, own), row_label(own), title)


def _by_monitors(observed: Sequence[Observation]) -> Iterator[Chart]:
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
) -> list[Chart]:
    try:
        component: Any = registry.find(kind, use).load()
        drawn = component.figures(outcomes)
        return plugin_charts((f"{text} ({label}; {title})", one) for text, one in drawn)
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
