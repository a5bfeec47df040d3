"""`zoo show`."""

import inspect
import json
from typing import Annotated, Any

import typer
from rich.padding import Padding
from rich.table import Table

from zoo.bench.recipe.bundled import bundled, named
from zoo.cli.arguments import Plugins
from zoo.core import registry
from zoo.core.contracts.benchmark import Benchmark
from zoo.core.errors import ZooError, suggestion
from zoo.core.terminal import console, printable


def show(
    name: Annotated[str, typer.Argument(help="A component, a bundled recipe, or `train`.")],
    plugins: Plugins = None,
) -> None:
    """Show a component's options, defaults, needs and citation."""
    from zoo.core.contracts.training import Training

    found = registry.matching(name)
    for entry in found:
        _show(f"{entry.name} ({entry.kind}, from {entry.package})", entry.load())
    if name.lower() == "train":
        _show("train (a recipe's section)", Training)
    elif recipe := named(name):
        print(printable(recipe.read_text(encoding="utf-8", errors="replace")), end="")
    elif not found:
        names = [entry.name for entry in registry.entries()] + list(bundled())
        raise ZooError(f"Nothing is called '{name}'. {suggestion(name, names)}")


def _show(title: str, kind: type) -> None:
    from zoo.bench.recipe.schema import options_schema

    out = console()
    out.print(printable(title), style="bold")
    out.print(printable(inspect.getdoc(kind) or ""))
    support, predicts = getattr(kind, "support", "unused"), getattr(kind, "predicts", None)
    facts = {
        "Needs": getattr(kind, "needs", ""),
        "Support set": "" if support == "unused" else support,
        "Predicts": f"{predicts} it adapts to a batch" if predicts else "",
        "A model that it opens": getattr(kind, "example_name", ""),
        "Example": getattr(kind, "example", ""),
        "Citation": getattr(kind, "citation", ""),
    }
    for heading, fact in facts.items():
        if fact:
            out.print(printable(f"{heading}: {fact}"))
    table = Table("Option", "Default", "Meaning", box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    table.columns[1].max_width = 20
    for option, schema in options_schema(kind).items():
        default = json.dumps(schema["default"]).strip('"') if "default" in schema else "(required)"
        meaning = " ".join([*schema.get("description", "").split(), *_choices(schema)])
        table.add_row(*map(printable, (option, default, meaning)))
    out.print("", table if table.rows else "It has no options.")
    if issubclass(kind, Benchmark):
        _show_protocols(kind)


def _show_protocols(kind: type[Benchmark]) -> None:
    protocols = Table("Protocol", "Meaning", box=None, pad_edge=False)
    for row in kind.protocols.items():
        protocols.add_row(*map(printable, row))
    out = console()
    out.print("", protocols, "")
    out.print("Under a protocol, methods get these settings unless the recipe gives others.")
    for method, settings in kind.method_settings().items():
        options = " ".join(f"{name}={value}".lower() for name, value in settings.options.items())
        out.print(printable(f"{method}: {options or 'no options'}"))
        out.print(Padding.indent(printable(f"From {settings.source}."), 4))
    out.print()


def _choices(schema: dict[str, Any]) -> list[str]:
    if "enum" in schema:
        return [f"({', '.join(map(str, schema['enum']))})"]
    inner = [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
    return [words for form in inner for words in _choices(form)]
