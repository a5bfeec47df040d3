"""The subcommands. Each imports its heavy modules when it runs."""

from importlib.metadata import version
from typing import Annotated

import typer

from zoo.cli import copy, listing, report, run, schema, show, validate
from zoo.registry import DISTRIBUTION

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("run")(run.run)
app.command("report")(report.report)
app.command("list")(listing.listing)
app.command("show")(show.show)
app.command("validate")(validate.validate)
app.command("copy")(copy.copy)
app.command("schema")(schema.schema)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"zoo {version(DISTRIBUTION)}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find out which adaptation method helps an image classifier on shifted data."""
