"""Write report.html, one self-contained page, and its figures as files."""

import re
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from warnings import catch_warnings, filterwarnings

import matplotlib
from jinja2 import Environment, PackageLoader

from zoo.files import write
from zoo.report.figures import figures
from zoo.report.results import CELL, Results
from zoo.report.tables import by_holdout, by_shift


def write_page(results: Results, out: Path) -> None:
    """Write `report.html` and `figures/*.png` into a folder."""
    sections = {"Accuracy by holdout and head (%)": list(by_holdout(results))}
    for head in results.table["head"].unique():
        sections[f"{head.capitalize()} accuracy by shift (%)"] = list(by_shift(results, head))
    sections["Class accuracy on clean source classes after each fit (%)"] = list(
        by_shift(results, "class", "source_accuracy")
    )
    cells = results.table.drop_duplicates([*CELL, "split"])
    page = Environment(loader=PackageLoader("zoo.report", ""), autoescape=True, trim_blocks=True)
    html = page.get_template("page.html.jinja").render(
        title=", ".join(dict.fromkeys(run.manifest["recipe"] for run in results.runs)),
        smoke=cells["smoke"].any(),
        missing=(cells["status"] == "missing").sum(),
        failures=cells[cells["status"] == "failed"].value_counts(["method", "error"]).items(),
        sections=sections,
        figures=_save_figures(results, out / "figures"),
        runs=[(run.manifest, run.folder.recipe()) for run in results.runs],
    )
    write(out / "report.html", html)


def _save_figures(results: Results, folder: Path) -> list[tuple[str, str]]:
    """Each figure's caption and base64 PNG."""
    folder.mkdir(exist_ok=True)
    saved = []
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing")  # Of a label in a script that the font lacks.
        for caption, figure in figures(results):
            png = BytesIO()
            figure.savefig(png, format="png", dpi=120)
            name = re.sub(r"[^a-z0-9]+", "-", caption.lower()).strip("-")[:180]
            write(folder / f"{name}.png", png.getvalue())
            saved.append((caption, b64encode(png.getvalue()).decode()))
    return saved
