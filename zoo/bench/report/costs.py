"""The time that a method takes for an image."""

import pandas as pd

from zoo.bench.report.results import Results
from zoo.bench.report.settings import STREAM

SHARING_NOTE = "cells share the frozen model's features, so each counts at least one pass of it"


def pass_milliseconds(results: Results, setting: pd.DataFrame) -> float:
    """What one pass of the setting's model takes for an image, or 0 if no cell shows it.

    The first method that leaves the model frozen pays for the pass, on the run's first stream.
    Later cells reuse its features, and would seem faster than the model itself.
    """
    table = results.table[results.table["status"] == "ok"]
    for key in ("data", "protocol", "backbone"):
        table = table[table[key] == setting[key].iloc[0]]
    for key in (*STREAM, "shots", "batch_size", "repeat"):
        table = table[table[key] == table[key].iloc[0]]
    for _, own in table.groupby("method", sort=False):
        kind = results.method_class(own.iloc[0].to_dict())
        if kind and kind.frozen_backbone and not own["labelled"].any():
            return float(1e3 * (own["seconds"] / own["n"]).median())
    return 0.0


def milliseconds(rows: pd.DataFrame, least: float) -> float:
    """For each image of these cells, of which none counts less than `least` for one."""
    return float(
        (1e3 * rows["seconds"]).clip(lower=least * rows["n"].astype(float)).sum() / rows["n"].sum()
    )
