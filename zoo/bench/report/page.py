"""Write report.html, one self-contained page, and its figures and tables as files."""

from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.bench.report.contents import Contents
from zoo.bench.report.figures import figures
from zoo.bench.report.monitors import monitor_sheet
from zoo.bench.report.results import Results
from zoo.bench.report.score_table import as_records
from zoo.core.csv_text import csv_line
from zoo.core.files import write
from zoo.pages.charts import Chart
from zoo.pages.markup import Sheet, latex, markdown
from zoo.pages.rendering import as_jpeg, file_stem, render

MOST_SAMPLED_SHIFTS = 40


def write_page(contents: Contents, out: Path) -> list[Path]:
    """Write `report.html`, `tables.*` and `figures/*`. Returns their paths."""
    results, cells, sections = contents.results, contents.cells, contents.sections()
    gains = [comparison.sheet() for comparison in contents.comparisons]
    sheets = [
        sheet.under(f"Smoke run. {heading}" if contents.is_smoke else heading)
        for heading, own in ({"Gain in points": gains} | sections).items()
        for sheet in own
    ]
    charts = figures(contents)
    files = _chart_files(chain(*charts.values()))
    files |= {"tables.md": markdown(sheets), "tables.tex": latex(sheets)}
    files["tables.csv"] = b"".join(map(csv_line, as_records(contents.tables, contents.metric)))
    files["report.html"] = render(
        "report",
        title=", ".join(dict.fromkeys(run.manifest["recipe"] for run in results.runs)),
        contents=contents,
        missing=(cells["status"] == "missing").sum(),
        failures=cells[cells["status"] == "failed"].value_counts(["method", "error"]).items(),
        settings=" ".join(cells["setting"].unique()),
        gains=gains,
        sections=sections,
        charts=charts,
        decided=_decisions(cells),
        monitored=monitor_sheet(contents.observations),
        samples=_samples(results),
        runs=[(run.manifest, run.folder.recipe()) for run in results.runs],
    )
    (out / "figures").mkdir(exist_ok=True)
    for name, content in files.items():
        write(out / name, content)
    return [out / name for name in files]


def _chart_files(charts: Iterable[Chart]) -> dict[str, str | bytes]:
    """Charts whose captions give one name are numbered."""
    files: dict[str, str | bytes] = {}
    for chart in charts:
        stem = f"figures/{file_stem(chart.caption)}"
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = next(one for one in names if f"{one}.svg" not in files)
        files |= {f"{name}.svg": chart.svg, f"{name}.pdf": chart.pdf}
    return files


def _decisions(cells: pd.DataFrame) -> Sheet:
    """What each method says that it did."""
    explained = cells[cells["explanation"] != ""].sort_values("method", kind="stable")
    rows = [["method", "shift", "decision"]]
    for row in explained.drop_duplicates(["method", "data", "shift", "shots"]).to_dict("records"):
        shots = f", {row['shots']} shots" if row["shots"] else ""
        rows.append([row["method"], row["shift"] + shots, row["explanation"]])
    return Sheet("In each method's first cell", rows)


def _samples(results: Results) -> dict[str, dict[str, bytes]]:
    """For each dataset and shift, a strip of images from along its stream."""
    strips: dict[str, dict[str, bytes]] = {}
    for run in results.runs:
        last = {}
        for label, shift in run.manifest["shifts"].items():
            # Of a swept number, such as a severity, only the last value. Of domains, each.
            words = [value for value in shift["swept"].values() if isinstance(value, str)]
            last[shift["name"], *words] = (label, shift)
        for label, shift in list(last.values())[:MOST_SAMPLED_SHIFTS]:
            if (images := run.folder.samples(shift["samples"])) is not None:
                strip = as_jpeg(np.hstack(list(images)), longest=1200)
                strips.setdefault(run.manifest["data"], {})[label] = strip
    return strips
