"""`zoo list`."""

from typing import Annotated

import typer

from zoo.cli.arguments import Plugins
from zoo.cli.catalogue import KINDS, print_catalogue


def listing(
    kind: Annotated[
        str | None, typer.Argument(help=f"One of: {', '.join(f'{k}s' for k in KINDS)}.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    plugins: Plugins = None,
) -> None:
    """List the installed components and the bundled recipes."""
    print_catalogue(kind, as_json=as_json)
