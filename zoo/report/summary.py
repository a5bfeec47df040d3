"""The tables that a run ends with, in 80 columns."""

from rich import box
from rich.table import Table as Grid

from zoo.report.gains import Comparison
from zoo.report.results import CELL, Results
from zoo.report.tables import Table, by_holdout, by_shift
from zoo.terminal import console, printable

WIDTH = 80
LABEL_WIDTH = 28
GAP = 2


def print_summary(results: Results, comparisons: list[Comparison]) -> None:
    """Print class accuracy on every shift, and every head on the first."""
    out = console()
    out.width = min(out.width, WIDTH)
    tables = [(f"Class accuracy (%): {t.title}", t) for t in by_shift(results, "class")]
    tables += [(f"Accuracy (%): {t.title}", t) for t in by_holdout(results)]
    for title, table in tables:
        out.print(printable(title), style="bold")
        for grid in _grids(table, out.width):
            out.print(grid, "")
    for line in dict.fromkeys(line for _, table in tables for line in table.legend()):
        out.print(line, style="dim")
    for comparison in comparisons:
        where = f"{comparison.title}: " * (len(comparisons) > 1)
        out.print(printable(where + comparison.finding()))
    if results.table["smoke"].any():
        out.print("Smoke run: it shows that the recipe works. The figures mean nothing.")
    for status, rows in results.table.drop_duplicates(CELL).groupby("status"):
        if status != "ok":
            out.print(f"Cells {status}: {len(rows)}. Running the recipe again retries them.")
    failed = results.table[results.table["status"] == "failed"]
    for method, error in failed[["method", "error"]].drop_duplicates().itertuples(index=False):
        out.print(printable(f"  {method}: {error}"))


def _grids(table: Table, width: int) -> list[Grid]:
    """The table, cut between columns into pieces that fit."""
    label_width = min(max(map(len, ["method", *table.rows])), LABEL_WIDTH)
    texts = [[str(score or "") for score in row] for row in table.rows.values()]
    pieces: list[dict[int, int]] = []
    room = 0
    for place, column in enumerate(table.columns):
        longest = max(map(len, [*column.split(), *(row[place] for row in texts)]))
        needed = min(longest, LABEL_WIDTH)
        if needed + GAP > room:
            pieces.append({})
            room = width - label_width
        pieces[-1][place] = needed
        room -= needed + GAP
    grids = []
    for piece in pieces:
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        grid.add_column("method", width=label_width, overflow="fold")
        for place, size in piece.items():
            grid.add_column(
                printable(table.columns[place]), justify="right", width=size, overflow="fold"
            )
        for method, row in zip(table.rows, texts, strict=True):
            grid.add_row(printable(method), *(row[place] for place in piece))
        grids.append(grid)
    return grids
