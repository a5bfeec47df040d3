"""What is installed, as tables or as JSON."""

import json

from rich.table import Table

from zoo.bench.recipe.bundled import shipped, summary
from zoo.core import registry
from zoo.core.errors import ZooError, suggestion
from zoo.core.terminal import console, printable

KINDS = (*registry.KINDS, "recipe")


def print_catalogue(kind: str | None, *, as_json: bool) -> None:
    """Print the components and recipes of one kind, or of all."""
    kinds = KINDS if kind is None else (kind.lower().removesuffix("s").replace("holdout", "shift"),)
    if kinds[0] not in KINDS:
        raise ZooError(f"There is no kind '{kind}'. {suggestion(kinds[0], KINDS)}")
    rows = [_describe(entry) for entry in registry.entries() if entry.kind in kinds]
    if "recipe" in kinds:
        rows += [_row("recipe", path.stem, summary(path), package) for package, path in shipped()]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for one in kinds:
        table = Table(box=None, pad_edge=False)
        table.add_column(f"{one.capitalize()}s", style="bold", no_wrap=True, min_width=21)
        table.add_column("Summary", ratio=1)
        table.add_column("Package", style="dim", no_wrap=True)
        table.expand = True
        for row in (row for row in rows if row["kind"] == one):
            table.add_row(*(printable(row[key]) for key in ("name", "summary", "package")))
        console().print(table, "")


def _describe(entry: registry.Entry) -> dict[str, str]:
    try:
        text = entry.summary()
    except ZooError as error:
        text = f"(broken) {error.__cause__ or error}"
    return _row(entry.kind, entry.name, text, entry.package)


def _row(kind: str, name: str, text: str, package: str) -> dict[str, str]:
    return {"kind": kind, "name": name, "summary": text, "package": package}
