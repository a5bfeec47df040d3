"""The recipes that ship with zoo and with plugins."""

from pathlib import Path

from zoo.core import registry
from zoo.core.errors import ZooError, suggestion
from zoo.core.source_code import package_folder


def shipped() -> list[tuple[str, Path]]:
    """Each recipe with its package, zoo's own first."""
    package = Path(__file__).parents[2]
    # A wheel has them inside the package, a checkout beside it.
    own = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    folders = [(registry.DISTRIBUTION, own)] + [
        (entry.package, folder)
        for entry in registry.offered()
        if entry.kind == "recipe" and (folder := package_folder(entry.point.value))
    ]
    return [(name, path) for name, folder in folders for path in sorted(folder.glob("*.yaml"))]


def bundled() -> dict[str, Path]:
    """Recipes by name."""
    return {path.stem: path for _, path in shipped()}


def summary(path: Path) -> str:
    """A recipe's opening comment line."""
    return path.read_text(encoding="utf-8", errors="replace").partition("\n")[0].lstrip("# ")


def named(name: str) -> Path | None:
    """The shipped recipe called `name` or `package:name`."""
    wanted = name.lower().removesuffix(".yaml")
    found = {
        f"{package}:{path.stem}": path
        for package, path in shipped()
        if wanted in (path.stem.lower(), f"{package}:{path.stem}".lower())
    }
    if len(found) > 1:
        choices = " or ".join(f"'{qualified}'" for qualified in found)
        raise ZooError(f"More than one package has a recipe '{name}'. Write {choices}.")
    return next(iter(found.values()), None)


def locate(name: str) -> Path:
    """The recipe at this path, or else the shipped one of this name."""
    path = Path(name)
    if path.exists() and not path.is_dir():
        return path
    if found := named(name):
        return found
    raise ZooError(f"'{name}' is no file and no bundled recipe. {suggestion(path.stem, bundled())}")
