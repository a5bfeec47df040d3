"""The subcommands. Each imports its heavy modules when it runs."""

from importlib.metadata import version
from typing import Annotated, Any

import typer

from zoo.cli import (
    adapt,
    cache,
    check,
    copy,
    diagnose,
    evaluate,
    export,
    label,
    listing,
    new_plugin,
    predict,
    report,
    run,
    schema,
    serve,
    show,
    train,
    validate,
)
from zoo.cli.help_page import Command, Group
from zoo.core.registry import DISTRIBUTION

app = typer.Typer(
    cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
PANELS: dict[str, list[Any]] = {
    "Your model and images": [
        train.train,
        evaluate.evaluate,
        diagnose.diagnose,
        label.label,
        adapt.adapt,
        predict.predict,
        serve.serve,
    ],
    "Recipes": [run.run, report.report, export.export, copy.copy, validate.validate, schema.schema],
    "Components": [listing.listing, show.show, new_plugin.new_plugin, check.check, cache.cache],
}
for panel, commands in PANELS.items():
    for command in commands:
        name = "list" if command is listing.listing else None
        app.command(name, cls=Command, rich_help_panel=panel)(command)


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
