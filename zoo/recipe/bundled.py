"""The recipes that ship with zoo."""

from pathlib import Path

from zoo.errors import ZooError, suggestion


def bundled() -> dict[str, Path]:
    """Each bundled recipe by name."""
    package = Path(__file__).parents[1]
    # A wheel has them inside the package, a checkout beside it.
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def summary(path: Path) -> str:
    """A recipe's opening comment line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def locate(name: str) -> Path:
    """The recipe at this path, or else the bundled one of this name."""
    path = Path(name)
    if path.exists() and not path.is_dir():
        return path
    if found := bundled().get(name.lower().removesuffix(".yaml")):
        return found
    raise ZooError(f"'{name}' is no file and no bundled recipe. {suggestion(path.stem, bundled())}")
