"""`zoo check`."""

from typing import Annotated
from unittest import SkipTest

import typer

from zoo.terminal import printable


def check(
    name: Annotated[str, typer.Argument(help="An installed component.")],
    options: Annotated[
        list[str] | None, typer.Argument(metavar="[OPTION=VALUE]...", help="Its options.")
    ] = None,
) -> None:
    """Test that a component keeps its contract."""
    from zoo.checking.suite import checks

    failed = False
    for one in checks(name, ", ".join(pair.replace("=", ": ", 1) for pair in options or ())):
        title = one.name.replace("_", " ")
        try:
            one()
            line = f"passed   {title}"
        except SkipTest as reason:
            line = f"skipped  {title}: {reason}"
        except Exception as error:  # A plugin may raise anything.
            kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
            line, failed = f"FAILED   {title}: {kind}{error}", True
        print(printable(line))
    if failed:
        raise typer.Exit(1)
