"""`zoo copy`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.bench.recipe.bundled import locate
from zoo.cli.arguments import Force, RecipeName
from zoo.core.files import write
from zoo.core.outputs import Output
from zoo.core.terminal import printable


def copy(
    recipe: RecipeName,
    destination: Annotated[Path, typer.Argument(help="A new file, or a folder.")] = Path(),
    force: Force = False,
) -> None:
    """Copy a recipe, to start your own from it."""
    source, path = locate(recipe), destination.expanduser()
    if path.is_dir():
        path /= source.name
    with Output(path, "copy", source, force=force).drafting() as draft:
        write(draft, source.read_bytes())
    print(printable(f"Wrote {path}. Edit it, then: zoo run {path}"))
