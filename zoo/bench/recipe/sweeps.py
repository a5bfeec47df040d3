"""Unfold `{sweep: [...]}` into every combination."""

from itertools import product
from math import prod
from typing import NamedTuple

from zoo.core.document import Mistakes, Node
from zoo.core.errors import ZooError

MAX_VARIANTS = 10_000


class Variant(NamedTuple):
    """A node without sweeps, and the option values that were chosen to make it."""

    node: Node
    swept: tuple[tuple[str, object], ...]


def is_sweep(node: Node) -> bool:
    """Whether the node is `{sweep: ...}`."""
    return isinstance(node.value, dict) and "sweep" in node.value


def unfold(node: Node, mistakes: Mistakes, option: str = "") -> list[Variant]:
    """Every variant of a node. `option` is its dotted path within the component."""
    if is_sweep(node):
        choices = node.value["sweep"].value
        if len(node.value) > 1 or not isinstance(choices, list) or not choices:
            mistakes.add(
                node.where, "Write a sweep as {sweep: [first, second]}, with no other key."
            )
            return []
        return [
            Variant(inner, ((option, _value_label(inner)), *swept) if option else swept)
            for choice in choices
            for inner, swept in unfold(choice, mistakes, option)
        ]
    if isinstance(node.value, dict):
        children = [
            unfold(child, mistakes, f"{option}.{key}".lstrip("."))
            for key, child in node.value.items()
        ]
    elif isinstance(node.value, list):
        children = [unfold(child, mistakes, option) for child in node.value]
    else:
        return [Variant(node, ())]
    if prod(map(len, children)) > MAX_VARIANTS:
        raise ZooError(f"{node.where}: one entry sweeps at most {MAX_VARIANTS:,} combinations.")
    variants = []
    for chosen in product(*children):
        nodes = [variant.node for variant in chosen]
        value = dict(zip(node.value, nodes, strict=True)) if isinstance(node.value, dict) else nodes
        variants.append(Variant(node.with_value(value), sum((v.swept for v in chosen), ())))
    return variants


def _value_label(node: Node) -> object:
    """A swept value as a label shows it."""
    if isinstance(node.value, list):
        return "+".join(str(_value_label(item)) for item in node.value) or "none"
    if isinstance(node.value, dict):
        return "+".join(
            str(_value_label(child)) if key == "use" else f"{key}={_value_label(child)}"
            for key, child in node.value.items()
        )
    return str(node.value).lower() if isinstance(node.value, bool | None) else node.value
