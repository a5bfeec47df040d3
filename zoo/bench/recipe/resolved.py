"""Write a recipe out so that it runs the same from any folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import yaml

from zoo.bench.recipe.sweeps import is_sweep, unfold
from zoo.core.document import Mistakes, Node
from zoo.core.options import GROUPS, option_types, resolve, validate


class _Dumper(yaml.SafeDumper):
    """Quotes the text that YAML 1.2, which recipes follow, would read as a number."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_numeric = data[:1].isdigit() or data[:1] in ("+", "-", ".")
        return self.represent_scalar("tag:yaml.org,2002:str", data, "'" if is_numeric else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def resolved_text(root: Node, contracts: Mapping[str, type], baseline: str | None) -> str:
    """A valid recipe as YAML, with absolute paths."""
    recipe = {key: _plain_value(contracts.get(key), node) for key, node in root.value.items()}
    if recipe.get("tuning"):
        hints = {"shifts": contracts["shifts"], "methods": str}
        section = root.value["tuning"].value
        recipe["tuning"] = {
            key: _plain_value(hints.get(key), node) for key, node in section.items()
        }
    recipe["baseline"] = baseline
    return yaml.dump(
        recipe, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True
    )


def _mentions(hint: Any, wanted: type) -> bool:
    """Whether the annotation is this type, or has it among its arguments at any depth."""
    return hint is wanted or any(_mentions(part, wanted) for part in get_args(hint))


def _plain_value(hint: Any, node: Node) -> Any:
    """The node as plain data: paths absolute, and options that take text as they were typed."""
    if is_sweep(node):
        return {"sweep": _plain_value(hint, node.value["sweep"])}
    if isinstance(node.value, list):
        return [_plain_value(hint, item) for item in node.value]
    if isinstance(node.value, dict):
        types: dict[str, Any] = {"name": str}
        for contract in (c for c in GROUPS if _mentions(hint, c)):
            for use, _ in unfold(node.value["use"], Mistakes()):
                if entry := resolve(contract, use, Mistakes()):
                    types |= option_types(entry.load())
        return {key: _plain_value(types.get(key), child) for key, child in node.value.items()}
    if node.value is not None and _mentions(hint, Path):
        return str(validate(Path, "", node, Mistakes()).resolve())
    return node.text if node.value is not None and _mentions(hint, str) else node.value
