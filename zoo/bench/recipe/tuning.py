"""Read a recipe's `tuning` section."""

from typing import Literal

from zoo.bench.recipe.entries import check_labels, choices_of, placeholder, variants_of
from zoo.bench.recipe.model import Tuning
from zoo.bench.recipe.sweeps import Variant
from zoo.core.contracts.shift import Shift
from zoo.core.document import Mistakes, Node
from zoo.core.errors import suggestion
from zoo.core.options import validate

KEYS = ("rule", "shifts", "methods")
Rule = Literal["source", "target"]


def read_tuning(section: Node, methods: list[Variant], mistakes: Mistakes) -> Tuning | None:
    """The section, or None if it is empty or has no valid rule."""
    if section.value is None:
        return None
    if not isinstance(section.value, dict):
        mistakes.add(
            section.where, "Write tuning as {rule: source, shifts: [...]} or {rule: target}."
        )
        return None
    given: dict[str, Node] = {
        key: node for key, node in section.value.items() if node.value is not None
    }
    for key, node in section.value.items():
        if key not in KEYS:
            mistakes.add(node.where, f"'tuning' has no key '{key}'. {suggestion(key, KEYS)}")
    rule = validate(Rule, "rule", given.get("rule", section.with_value(None)), mistakes)
    if rule == "source" and "shifts" not in given:
        mistakes.add(
            section.where,
            "The rule 'source' needs `shifts` to put on the source's validation images. "
            "For clean images, write shifts: [iid].",
        )
    if rule == "target" and "shifts" in given:
        mistakes.add(
            given["shifts"].where,
            "The rule 'target' tunes on the recipe's own shifts. Write tuning: {rule: target}.",
        )
    variants = variants_of("shifts", given["shifts"], mistakes) if "shifts" in given else []
    check_labels(variants, mistakes)
    shifts = choices_of(Shift, variants, mistakes)
    names = _tuned_names(given.get("methods"), methods, mistakes)
    return Tuning(rule, shifts, names) if rule else None


def _tuned_names(wanted: Node | None, methods: list[Variant], mistakes: Mistakes) -> frozenset[str]:
    """Those that the section lists, or else those of all the methods with a swept option."""
    entries = [placeholder(variant) for variant in methods]
    swept = {entry.name.lower(): entry.name for entry in entries if entry.swept}
    names = set(swept.values())
    if wanted is not None:
        listed = validate(list[str], "methods", wanted, mistakes) or []
        names = {swept[name.lower()] for name in listed if name.lower() in swept}
        for name in listed:
            if name.lower() not in swept:
                mistakes.add(
                    wanted.where,
                    f"No method '{name}' has a swept option to tune. {suggestion(name, swept)}",
                )
    for entry in entries:
        if entry.name in names and not entry.swept:
            mistakes.add(
                entry.where, f"A tuned method is called '{entry.name}' too. Give one a `name`."
            )
    return frozenset(names)
