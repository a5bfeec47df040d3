"""Apply the command line's `KEY=VALUE` to a recipe."""

from pathlib import Path

from zoo.bench.recipe.sweeps import is_sweep
from zoo.core.document import Mistakes, Node, parse
from zoo.core.errors import ZooError, suggestion


def override(recipe: Node, assignment: str, mistakes: Mistakes) -> Node:
    """The recipe with one dotted key set to a YAML value."""
    where = f"'{assignment}'"
    key, equals, text = assignment.partition("=")
    path = key.strip().lower().split(".")
    if not equals or not all(path):
        mistakes.add(where, "Write an override as KEY=VALUE, such as train.epochs=4.")
        return recipe
    try:
        return _set(recipe, path, parse(text, lambda line: where, Path.cwd(), mistakes))
    except ZooError as error:
        mistakes.add(where, str(error).removeprefix(f"{where}: "))
        return recipe


def _set(node: Node, path: list[str], value: Node) -> Node:
    """The node with `value` at `path`. A path goes on into every choice of a sweep."""
    if not path:
        return value
    key, *rest = path
    if is_sweep(node) and key != "sweep" and isinstance(node.value["sweep"].value, list):
        choices = node.value["sweep"]
        changed = choices.with_value([_set(choice, path, value) for choice in choices.value])
        return node.with_value(node.value | {"sweep": changed})
    if isinstance(node.value, list):
        labels = [_label(item) for item in node.value]
        picked = [key in (label, str(place)) for place, label in enumerate(labels)]
        if not any(picked):
            raise ZooError(f"The list has no entry '{key}'. {suggestion(key, labels)}")
        pairs = zip(node.value, picked, strict=True)
        return node.with_value([_set(item, rest, value) if pick else item for item, pick in pairs])
    if isinstance(node.value, dict):
        children = node.value
    else:
        children = {} if node.value is None else {"use": node}
    return node.with_value(
        children | {key: _set(children.get(key, value.with_value(None)), rest, value)}
    )


def _label(entry: Node) -> str:
    if isinstance(entry.value, dict):
        entry = entry.value.get("name") or entry.value.get("use") or entry
    return (entry.text or "").lower()
