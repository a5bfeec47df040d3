"""`zoo report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.errors import ZooError
from zoo.terminal import printable

if TYPE_CHECKING:
    from zoo.report.results import Results


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders of `zoo run`.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the report goes. One run's goes in its folder."),
    ] = None,
) -> None:
    """Make tables, figures and one HTML page from stored runs, finished or not."""
    from zoo.report.results import Results
    from zoo.store import RunFolder

    results = Results.read([RunFolder(run.expanduser()) for run in runs])
    if out is None and len(runs) > 1:
        raise ZooError("A report of several runs needs a folder of its own. Give --out.")
    out = (out or runs[0]).expanduser()
    if [run.expanduser().resolve() for run in runs] != [out.resolve()]:
        RunFolder(out).reserve_for_report()
    with RunFolder(out).claimed():
        publish(results, out)


def publish(results: Results, out: Path) -> None:
    """Write the results, the figures and the page, and print the summary."""
    from zoo.report.page import write_page
    from zoo.report.summary import print_summary

    results.write_csv(out / "results.csv")
    print_summary(results)
    write_page(results, out)
    print(printable(f"Results: {out / 'results.csv'}\nReport:  {out / 'report.html'}"))
