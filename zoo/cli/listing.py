"""`zoo list`."""

from typing import Annotated

import typer

from zoo.cli.catalogue import print_catalogue


def listing(
    kind: Annotated[
        str | None, typer.Argument(help="backbones, datasets, shifts, methods or recipes.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the installed components and the bundled recipes."""
    print_catalogue(kind, as_json=as_json)
