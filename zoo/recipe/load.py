"""Read a recipe, reporting every mistake at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, NonNegativeInt, PositiveInt

from zoo.contracts.backbone import Backbone
from zoo.contracts.component import Component
from zoo.contracts.dataset import Dataset
from zoo.contracts.method import Method
from zoo.contracts.shift import Holdout, Shift
from zoo.contracts.training import Training
from zoo.errors import ZooError, suggestion
from zoo.recipe import document
from zoo.recipe.document import Mistakes, Node
from zoo.recipe.model import Choice, Recipe
from zoo.recipe.options import build, checked, configure, given_options, resolve
from zoo.recipe.overrides import override
from zoo.recipe.resolved import resolved_text
from zoo.recipe.sweeps import Variant, unfold

C = TypeVar("C", bound=Component)

COMPONENTS: dict[str, type[Component]] = {
    "data": Dataset,
    "holdout": Holdout,
    "backbone": Backbone,
    "shifts": Shift,
    "methods": Method,
}
"""The keys that every recipe has."""

AXES: dict[str, tuple[Any, int]] = {
    "shots": (NonNegativeInt, 0),
    "batch_size": (PositiveInt, 64),
    "seeds": (NonNegativeInt, 0),
}
"""Numbers that may have several values, with their type and default."""

SETTINGS: dict[str, tuple[Any, Any]] = {
    "repeats": (Annotated[int, Field(ge=1, le=100_000)], 1),
    "baseline": (str | None, None),
    "images": (PositiveInt | None, None),
    "split": (Literal["test", "validation"], "test"),
}

LISTS = ("shifts", "methods", "seeds")
KEYS = (*COMPONENTS, "train", *AXES, *SETTINGS)


def load(path: Path, overrides: Sequence[str] = ()) -> Recipe:
    """The recipe in a file, changed by `KEY=VALUE` overrides."""
    mistakes = Mistakes()
    root = document.read(path, mistakes)
    if not isinstance(root.value, dict):
        raise ZooError(
            f"{root.where}: a recipe is a list of `key: value` lines. "
            "`zoo copy quickstart` gives one to start from."
        )
    written = root.value
    for assignment in overrides:
        root = override(root, assignment, mistakes)
    given: dict[str, Node] = root.value
    _check_keys(root, mistakes)

    variants = {key: _variants(key, given[key], mistakes) for key in COMPONENTS if key in given}
    if len(variants.get("data", ())) > 1:
        mistakes.add(given["data"].where, "A recipe has one dataset. Run it once for each.")
    trainings = _trainings(given.get("train", root.holding(None)), mistakes)
    axes = {key: _axis(key, given.get(key), mistakes) for key in AXES}
    settings = {
        key: checked(hint, key, given[key], mistakes) if key in given else default
        for key, (hint, default) in SETTINGS.items()
    }
    # Overriding the methods may drop the file's baseline, which is no mistake.
    inherited = given.get("baseline") is written.get("baseline")
    if settings["baseline"] and not (inherited and given.get("methods") != written.get("methods")):
        _check_baseline(given["baseline"], variants.get("methods", []), mistakes)

    # Importing a component may load torch. One with no options has nothing more to check,
    # so it waits until the recipe is known to be right. But only importing tells a holdout
    # from a shift.
    for key, entries in variants.items():
        for node, _ in entries:
            (build if given_options(node) or key == "holdout" else resolve)(
                COMPONENTS[key], node, mistakes
            )
        _check_labels(entries, mistakes)
    mistakes.raise_any()
    choices: dict[str, list[Choice[Any]]] = {
        key: _choices(COMPONENTS[key], entries, mistakes) for key, entries in variants.items()
    }
    mistakes.raise_any()

    wanted = (settings["baseline"] or choices["methods"][0].label).lower()
    baseline = (m.label for m in choices["methods"] if wanted in (m.label.lower(), m.name.lower()))
    return Recipe(
        name=path.stem,
        data=choices["data"][0],
        holdouts=choices["holdout"],
        backbones=choices["backbone"],
        trainings=trainings,
        shifts=choices["shifts"],
        methods=choices["methods"],
        shots=axes["shots"],
        batch_sizes=axes["batch_size"],
        seeds=axes["seeds"],
        repeats=settings["repeats"],
        baseline=(found := next(baseline, None)),
        split=settings["split"],
        images=settings["images"],
        text=resolved_text(root, COMPONENTS, found),
    )


def _check_keys(root: Node, mistakes: Mistakes) -> None:
    advice = ""
    for key, node in root.value.items():
        if key not in KEYS:
            advice += (hint := suggestion(key, KEYS))
            mistakes.add(node.where, f"A recipe has no key '{key}'. {hint}")
    for key, contract in COMPONENTS.items():
        if key not in root.value and f"'{key}'" not in advice:
            kind = "shift" if contract is Holdout else contract.__name__.lower()
            mistakes.add(root.where, f"The key '{key}' is missing. See `zoo list {kind}s`.")


def _variants(key: str, node: Node, mistakes: Mistakes) -> list[Variant]:
    if not isinstance(node.value, list):
        return unfold(node, mistakes)
    if key not in LISTS:
        mistakes.add(node.where, f"'{key}' is no list. To try several, write {{sweep: [...]}}.")
    elif not node.value:
        mistakes.add(node.where, f"'{key}' is empty.")
    return [variant for item in node.value for variant in unfold(item, mistakes)]


def _axis(key: str, node: Node | None, mistakes: Mistakes) -> list[int]:
    hint, default = AXES[key]
    if node is None:
        return [default]
    values = (checked(hint, key, one, mistakes) for one, _ in _variants(key, node, mistakes))
    return list(dict.fromkeys(values))


def _trainings(section: Node, mistakes: Mistakes) -> list[Choice[Training]]:
    found = []
    for node, swept in unfold(section, mistakes):
        if not isinstance(node.value, dict | None):
            mistakes.add(node.where, "'train' holds options, such as {epochs: 10}.")
        elif training := configure(Training, "train", node.value or {}, node.where, mistakes):
            found.append(Choice(training, "", swept, node.where))
    if len({choice.label for choice in found}) < len(found):
        mistakes.add(section.where, "Sweep the options of 'train' one by one, each value once.")
    return found


def _name(node: Node) -> str:
    if not isinstance(node.value, dict):
        return (node.text or "").strip().lower()
    name, use = node.value.get("name"), node.value.get("use")
    return (name and name.text) or (use and _name(use)) or ""


def _label(variant: Variant) -> str:
    return Choice(Component(), _name(variant.node), _swept_options(variant)).label


def _swept_options(variant: Variant) -> tuple[tuple[str, object], ...]:
    """A swept `use` already shows in the name, unless the entry has a name of its own."""
    named = isinstance(variant.node.value, dict) and "name" in variant.node.value
    return tuple(
        pair for pair in variant.swept if pair[0] != "name" and (named or pair[0] != "use")
    )


def _check_labels(entries: list[Variant], mistakes: Mistakes) -> None:
    seen = set()
    for variant in entries:
        label = _label(variant)
        if label and label in seen:
            mistakes.add(
                variant.node.where, f"Two entries are called '{label}'. Give one a `name`."
            )
        seen.add(label)


def _check_baseline(node: Node, methods: list[Variant], mistakes: Mistakes) -> None:
    labels = [label for one in methods for label in (_label(one), _name(one.node))]
    wanted = node.text or ""
    if methods and wanted.lower() not in map(str.lower, labels):
        hint = suggestion(wanted, dict.fromkeys(labels))
        mistakes.add(node.where, f"The baseline '{wanted}' is not among the methods. {hint}")


def _choices(contract: type[C], entries: list[Variant], mistakes: Mistakes) -> list[Choice[C]]:
    return [
        Choice(built, _name(one.node), _swept_options(one), one.node.where, entry.qualified)
        for one in entries
        if (built := build(contract, one.node, mistakes)) is not None
        and (entry := resolve(contract, one.node, mistakes)) is not None
    ]
