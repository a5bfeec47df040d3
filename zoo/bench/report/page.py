"""Write report.html, one self-contained page, and its figures and tables as files."""

import re
from pathlib import Path

from zoo.bench.report.contents import Contents
from zoo.bench.report.figures import figures
from zoo.bench.report.monitors import findings
from zoo.bench.report.results import CELL
from zoo.bench.report.scores import as_csv
from zoo.core.files import write
from zoo.pages.markup import latex, markdown
from zoo.pages.rendering import drawn, render

MAX_EXPLANATIONS = 60


def write_page(contents: Contents, out: Path) -> list[Path]:
    """Write `report.html`, `tables.*` and `figures/*.png`. Returns their paths."""
    results, sections = contents.results, contents.sections()
    cells = results.table.drop_duplicates([*CELL, "split"])
    smoke = bool(cells["smoke"].any())
    gains = [comparison.sheet() for comparison in contents.comparisons]
    sheets = [
        sheet.under(f"Smoke run. {heading}" if smoke else heading)
        for heading, own in ({"Gain in points": gains} | sections).items()
        for sheet in own
    ]
    files: dict[str, str | bytes] = {"tables.md": markdown(sheets), "tables.tex": latex(sheets)}
    files["tables.csv"] = as_csv(contents.tables, contents.metric)
    pictures = drawn(figures(results, contents.observations))
    for caption, png in pictures:
        name = re.sub(r"[^a-z0-9]+", "-", caption.lower()).strip("-")[:180]
        files[f"figures/{name}.png"] = png
    explained = cells[cells["explanation"] != ""].drop_duplicates(
        ["method", "data", "shift", "shots"]
    )
    explained = explained.sort_values("method", kind="stable")[:MAX_EXPLANATIONS]
    files["report.html"] = render(
        "report",
        title=", ".join(dict.fromkeys(run.manifest["recipe"] for run in results.runs)),
        smoke=smoke,
        missing=(cells["status"] == "missing").sum(),
        failures=cells[cells["status"] == "failed"].value_counts(["method", "error"]).items(),
        contents=contents,
        gains=gains,
        one_draw=len(cells.drop_duplicates(["seed", "repeat"])) == 1,
        sections=sections,
        explanations=explained.to_dict("records"),
        monitored=findings(contents.observations),
        figures=pictures,
        runs=[(run.manifest, run.folder.recipe()) for run in results.runs],
    )
    (out / "figures").mkdir(exist_ok=True)
    for name, content in files.items():
        write(out / name, content)
    return [out / name for name in files]
