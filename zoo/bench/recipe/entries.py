"""A recipe's entries: their sweeps unfolded, their labels, and the components they stand for."""

from typing import TypeVar

from zoo.bench.recipe.sweeps import Variant, unfold
from zoo.core.contracts.component import Component
from zoo.core.document import Mistakes, Node
from zoo.core.options import Choice, build, resolve

C = TypeVar("C", bound=Component)

LISTS = ("shifts", "methods", "monitors", "seeds")
"""The keys whose value may be a list."""


def variants_of(key: str, node: Node, mistakes: Mistakes) -> list[Variant]:
    """Every variant of every entry under a key."""
    if not isinstance(node.value, list):
        return unfold(node, mistakes)
    if key not in LISTS:
        mistakes.add(node.where, f"'{key}' is no list. To try several, write {{sweep: [...]}}.")
    elif not node.value and key != "monitors":
        mistakes.add(node.where, f"'{key}' is empty.")
    return [variant for item in node.value for variant in unfold(item, mistakes)]


def placeholder(variant: Variant) -> Choice[Component]:
    """The variant's name and label, without importing its component."""
    node = variant.node
    is_named = isinstance(node.value, dict) and "name" in node.value
    # A swept `use` already shows in the name, unless the entry has a name of its own.
    hidden = ("name",) if is_named else ("name", "use")
    swept = tuple(pair for pair in variant.swept if pair[0] not in hidden)
    return Choice(Component(), _name(node), swept, node.where)


def _name(node: Node) -> str:
    if not isinstance(node.value, dict):
        return (node.text or "").strip().lower()
    name, use = node.value.get("name"), node.value.get("use")
    return (name and name.text) or (use and _name(use)) or ""


def check_labels(variants: list[Variant], mistakes: Mistakes) -> None:
    """Note each label that an earlier variant has too."""
    seen = set()
    for entry in map(placeholder, variants):
        if entry.label and entry.label in seen:
            mistakes.add(entry.where, f"Two entries are called '{entry.label}'. Give one a `name`.")
        seen.add(entry.label)


def choices_of(contract: type[C], variants: list[Variant], mistakes: Mistakes) -> list[Choice[C]]:
    """The variants' components, but for those with mistakes."""
    choices = []
    for variant in variants:
        component = build(contract, variant.node, mistakes)
        if component is not None and (registered := resolve(contract, variant.node, mistakes)):
            entry = placeholder(variant)
            choices.append(
                Choice(component, entry.name, entry.swept, entry.where, registered.qualified)
            )
    return choices
