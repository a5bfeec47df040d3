"""`zoo copy`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli.arguments import RecipeName
from zoo.errors import ZooError
from zoo.recipe.bundled import locate
from zoo.terminal import printable


def copy(
    recipe: RecipeName,
    destination: Annotated[Path, typer.Argument(help="A new file, or a folder.")] = Path(),
) -> None:
    """Copy a recipe, to start your own from it."""
    source, path = locate(recipe), destination.expanduser()
    if path.is_dir():
        path /= source.name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(source.read_bytes())
    except FileExistsError as error:
        raise ZooError(f"{error.filename} exists. Name another file after the recipe.") from None
    print(printable(f"Wrote {path}. Edit it, then: zoo run {path}"))
