"""Write components.md from the registry."""

from dataclasses import fields
from pathlib import Path

from zoo import Backbone, Dataset, Holdout, Loader, Method, Monitor, Shift
from zoo.core import registry

INTRODUCTION = """\
# Components

`zoo show NAME` gives each option's meaning and default, and the paper to cite.
`components.py` writes this page from the registry.
"""


def page() -> str:
    """A table for each contract."""
    own = [entry for entry in registry.entries() if entry.package == registry.DISTRIBUTION]
    lines = [INTRODUCTION]
    for contract in (Dataset, Holdout, Backbone, Shift, Method, Monitor, Loader):
        common = [field.name for field in fields(contract)]
        lines += [f"## {contract.__name__}s", ""]
        if common:
            lines += [f"Each also takes {', '.join(f'`{name}`' for name in common)}.", ""]
        lines += ["| Name | Summary | Options |", "|---|---|---|"]
        for entry in (entry for entry in own if issubclass(entry.load(), contract)):
            options = ", ".join(f.name for f in fields(entry.load()) if f.name not in common)
            lines.append(f"| `{entry.name}` | {entry.summary()} | {options} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
