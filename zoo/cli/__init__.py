"""The `zoo` command. Each subcommand imports its heavy modules when it runs."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from zoo.cli import copy, listing, report, run, schema, show, validate
from zoo.errors import ZooError
from zoo.registry import DISTRIBUTION
from zoo.terminal import say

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


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 1 when something failed, and 2 for bad input."""
    try:
        app(arguments, prog_name="zoo")
    except ZooError as error:
        say(str(error), style="red")
        sys.exit(2)
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        say(f"{error.strerror or error}{place}. Finished work is kept.", style="red")
        sys.exit(1)
