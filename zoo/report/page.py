"""Write report.html, one self-contained page, and its figures and tables as files."""

import re
from pathlib import Path

from zoo.files import write
from zoo.report.figures import figures
from zoo.report.gains import Comparison
from zoo.report.markup import latex, markdown
from zoo.report.rendering import drawn, render
from zoo.report.results import CELL, Results
from zoo.report.tables import by_holdout, by_shift

MOST_EXPLANATIONS = 60


def write_page(results: Results, comparisons: list[Comparison], out: Path) -> None:
    """Write `report.html`, `tables.md`, `tables.tex` and `figures/*.png` into a folder."""
    sections = {"Accuracy by holdout and head (%)": list(by_holdout(results))}
    for head in results.table["head"].unique():
        sections[f"{head.capitalize()} accuracy by shift (%)"] = list(by_shift(results, head))
    sections["Class accuracy on clean source classes after each fit (%)"] = list(
        by_shift(results, "class", "source_accuracy")
    )
    cells = results.table.drop_duplicates([*CELL, "split"])
    smoke = bool(cells["smoke"].any())
    tables = [(f"Gain over {c.baseline}, in points: {c.title}", c.rows()) for c in comparisons]
    tables += [(f"{name}: {t.title}", t.text()) for name, found in sections.items() for t in found]
    tables = [("Smoke run. " * smoke + title, rows) for title, rows in tables]
    write(out / "tables.md", markdown(tables))
    write(out / "tables.tex", latex(tables))

    pictures = drawn(figures(results))
    (out / "figures").mkdir(exist_ok=True)
    for caption, png in pictures:
        name = re.sub(r"[^a-z0-9]+", "-", caption.lower()).strip("-")[:180]
        write(out / "figures" / f"{name}.png", png)
    said = cells[cells["explanation"] != ""].drop_duplicates(["method", "data", "shift", "shots"])
    html = render(
        "report",
        title=", ".join(dict.fromkeys(run.manifest["recipe"] for run in results.runs)),
        smoke=smoke,
        missing=(cells["status"] == "missing").sum(),
        failures=cells[cells["status"] == "failed"].value_counts(["method", "error"]).items(),
        comparisons=comparisons,
        one_draw=len(cells.drop_duplicates(["seed", "repeat"])) == 1,
        sections=sections,
        explanations=said.sort_values("method", kind="stable")[:MOST_EXPLANATIONS].to_dict(
            "records"
        ),
        figures=pictures,
        runs=[(run.manifest, run.folder.recipe()) for run in results.runs],
    )
    write(out / "report.html", html)
