"""`zoo report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from zoo.cli.arguments import Force, Plugins
from zoo.core.errors import ZooError
from zoo.core.terminal import printable


class Metric(StrEnum):
    """The choices of --metric."""

    ACCURACY = "accuracy"
    ERROR = "error"


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders of `zoo run`.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the report goes. One run's goes in its folder."),
    ] = None,
    metric: Annotated[
        Metric | None,
        typer.Option(case_sensitive=False, help="What the tables show, if not the recipe's."),
    ] = None,
    mlflow: Annotated[
        str | None,
        typer.Option(metavar="URI", help="Also log cells and figures there: sqlite:///mlflow.db."),
    ] = None,
    plugins: Plugins = None,
    force: Force = False,
) -> None:
    """Make tables, figures and one HTML page from stored runs, finished or not."""
    from zoo.bench.report.publish import publish
    from zoo.bench.report.results import Results
    from zoo.bench.report.to_mlflow import MlflowLog
    from zoo.bench.store import RunFolder

    results = Results.read([RunFolder(run.expanduser()) for run in runs])
    if out is None and len(runs) > 1:
        raise ZooError("A report of several runs needs a folder of its own. Give --out.")
    out = (out or runs[0]).expanduser()
    folder = RunFolder(out, force=force)
    is_its_run = [run.expanduser().resolve() for run in runs] == [out.resolve()]
    if (out / "run.json").exists() and not is_its_run:
        raise ZooError(f"{out} has its own run.json. Choose another --out.")
    folder.check_report()
    log = MlflowLog(mlflow, results) if mlflow else None
    with folder.claimed():
        files = publish(results, folder, metric=metric.value if metric else None)
        if log:
            count = log.log(out, files)
            print(printable(f"MLflow:  {count} new cells in the experiment '{log.name}'"))
