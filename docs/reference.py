"""Write reference.md from the registry."""

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from zoo import Backbone, Dataset, Holdout, Loader, Method, Monitor, Shift
from zoo.core import registry

INTRODUCTION = """\
# Reference

These are the built-in components, each with its options. `zoo show NAME` gives an option's meaning
and default, and the paper to cite. `zoo COMMAND --help` describes a command, and `zoo schema` gives
editors the schema of a recipe. `python docs/reference.py` writes this page.
"""


def as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def page() -> str:
    """A list for each kind of component."""
    own = [entry for entry in registry.entries() if entry.package == registry.DISTRIBUTION]
    lines = [INTRODUCTION]
    for contract in (Dataset, Holdout, Backbone, Shift, Method, Monitor, Loader):
        common = [field.name for field in fields(contract)]
        lines += [f"## {contract.__name__}s", ""]
        if common:
            lines += [f"Each also takes {as_code(common)}.", ""]
        for entry in (entry for entry in own if issubclass(entry.load(), contract)):
            options = as_code(f.name for f in fields(entry.load()) if f.name not in common)
            line = f"- **{entry.name}**: {entry.summary()}"
            lines.append(f"{line} ({options})" if options else line)
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
