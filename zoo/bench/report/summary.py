"""The tables that a run ends with."""

from collections.abc import Iterator

from rich import box
from rich.table import Table as Grid
from rich.text import Text

from zoo.bench.report.contents import Contents
from zoo.bench.report.results import CELL
from zoo.bench.report.score_table import BEST_LEGEND
from zoo.core.terminal import console, printable
from zoo.pages.markup import GAP, Bold, Heading, Sheet

MAX_COLUMN_WIDTH = 28
STYLES: dict[type, str] = {Bold: "bold", Heading: "dim italic"}


def print_summary(contents: Contents) -> None:
    """Print class accuracy on every shift, every head on the first, and the findings."""
    out, table = console(), contents.results.table
    metric = contents.metric
    sheets = [sheet.under(f"Class {metric} (%)") for sheet in contents.by_head["class"]]
    sheets += [sheet.under(f"{metric.capitalize()} (%)") for sheet in contents.by_holdout]
    sheets += [sheet.under("Errors of estimated accuracy (points)") for sheet in contents.estimates]
    explained = set() if out.is_terminal else {BEST_LEGEND}  # A pipe shows no bold.
    for sheet in sheets:
        out.print(printable(sheet.title), style="bold")
        for number, grid in enumerate(_grids(sheet.narrowed(out.width), out.width)):
            if number:
                out.print()
            out.print(grid)
        for note in sheet.notes:
            if note not in explained:
                out.print(printable(f"  {note}"), style="dim")
        explained.update(sheet.notes)
        out.print()
    for method in contents.tuned:
        out.print(printable(method.finding()))
    for title, finding in contents.setting_findings():
        out.print(printable(f"{title}: {finding}"))
    out.print(printable(str(contents.finding())))
    for status, rows in table.drop_duplicates(CELL).groupby("status"):
        if status != "ok":
            out.print(f"Cells {status}: {len(rows)}. Running the recipe again retries them.")
    failed = table[table["status"] == "failed"]
    for label, error in failed[["method", "error"]].drop_duplicates().itertuples(index=False):
        out.print(printable(f"  {label}: {error}"))


def _grids(sheet: Sheet, width: int) -> Iterator[Grid]:
    """The table in pieces that fit. Labels wrap between words, if that saves cutting it."""
    labels, *columns = (min(own, MAX_COLUMN_WIDTH) for own in sheet.widths())
    spare = width - sum(own + GAP for own in columns)
    if spare >= max(len(word) for row in sheet.rows for word in ["", *row[0].split()]):
        labels = min(labels, spare)
    for block in sheet.blocks(width - labels):
        (first, *headers), *body = block.rows
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        grid.add_column(first, width=labels, overflow="fold")
        for header, own in zip(headers, block.widths()[1:], strict=True):
            size = min(own, MAX_COLUMN_WIDTH)
            grid.add_column(printable(header), justify="right", width=size, overflow="fold")
        for row in body:
            grid.add_row(*(Text(printable(cell), STYLES.get(type(cell), "")) for cell in row))
        yield grid
