"""`zoo report`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.errors import ZooError


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders of `zoo run`.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the report goes. One run's goes in its folder."),
    ] = None,
) -> None:
    """Make tables, figures and one HTML page from stored runs, finished or not."""
    from zoo.report.publish import publish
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
