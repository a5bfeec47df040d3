"""What methods meant in the runs that were stored before recipe format 3."""

from dataclasses import replace
from typing import Any

from zoo.core import registry
from zoo.core.contracts.method import Method
from zoo.core.document import Node
from zoo.core.options import Choice

SINCE_FORMAT = 3
MAP_DRAWERS = {"adabn": "surprise_map", "shift_test": "shift_test"}
"""These methods stored a surprise map, which this monitor can draw."""


def bare_name(use: str) -> str:
    """The name of a built-in, without its package."""
    return use.strip().lower().removeprefix(f"{registry.DISTRIBUTION}:")


def without_map(entry: Node) -> Node:
    """A method's entry as it is written today. All the options of those two were their map's."""
    given = entry.value if isinstance(entry.value, dict) else {"use": entry}
    if entry.format >= SINCE_FORMAT or (name := bare_name(given["use"].value)) not in MAP_DRAWERS:
        return entry
    use = f"{registry.DISTRIBUTION}:{'static' if name == 'shift_test' else name}"
    return entry.with_value({"use": entry.with_value(use), "name": given.get("name", given["use"])})


def as_it_ran(method: Choice[Method], shots: int, format: int) -> Choice[Method]:
    """With a support set, `auto` was `surprise_plus`."""
    if format >= SINCE_FORMAT or not shots or bare_name(method.use) != "auto":
        return method
    auto: Any = method.component
    few_shot = registry.find("method", f"{registry.DISTRIBUTION}:surprise_plus").load()
    return replace(method, component=few_shot(source_images=auto.source_images))
