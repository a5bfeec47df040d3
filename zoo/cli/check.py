"""`zoo check`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated
from unittest import SkipTest

import typer

from zoo.cli.arguments import Plugins
from zoo.core import registry
from zoo.core.errors import ZooError
from zoo.core.terminal import printable

if TYPE_CHECKING:
    from zoo.testing.suite import Check


def check(
    name: Annotated[
        str | None, typer.Argument(help="A component. With --device, by default all of them.")
    ] = None,
    options: Annotated[
        list[str] | None, typer.Argument(metavar="[OPTION=VALUE]...", help="Its options.")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(help="Compare with the CPU instead: cuda, cuda:1, mps, or cpu for bfloat16."),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Test that a component keeps its contract, or that a device computes what the CPU does."""
    if name is None and device is None:
        raise ZooError("Name a component, or give --device to compare all of them with the CPU.")
    from zoo.core.device import find_device
    from zoo.testing.device_report import print_comparison
    from zoo.testing.suite import checks, entries_called

    given = ", ".join(pair.replace("=", ": ", 1) for pair in options or ())
    if device is None:
        results = [_run(one) for one in checks(str(name), given)]
        passed = all(results)
    else:
        entries = entries_called(name) if name else registry.from_files or registry.entries()
        passed = print_comparison(entries, given, find_device(device))
    if not passed:
        raise typer.Exit(1)


def _run(one: Check) -> bool:
    """Print a check's result, and return whether it did not fail."""
    title = one.name.replace("_", " ")
    try:
        one()
        line = f"passed   {title}"
    except SkipTest as reason:
        line = f"skipped  {title}: {reason}"
    except Exception as error:  # A plugin may raise anything.
        kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
        line = f"FAILED   {title}: {kind}{error}"
    print(printable(line))
    return not line.startswith("FAILED")
