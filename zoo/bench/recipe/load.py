"""Read a recipe, reporting every mistake at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from zoo.bench.recipe.entries import check_labels, choices_of, placeholder, variants_of
from zoo.bench.recipe.model import Recipe, Tuning
from zoo.bench.recipe.overrides import override
from zoo.bench.recipe.protocol import read_protocols
from zoo.bench.recipe.resolved import resolved_text
from zoo.bench.recipe.retired import without_map
from zoo.bench.recipe.sweeps import Variant, unfold
from zoo.bench.recipe.tuning import read_tuning
from zoo.core import document
from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.component import Component
from zoo.core.contracts.dataset import Dataset
from zoo.core.contracts.method import Method
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.shift import Holdout, Shift
from zoo.core.contracts.training import Training
from zoo.core.document import Mistakes, Node
from zoo.core.errors import ZooError, suggestion
from zoo.core.options import GROUPS, Choice, build, configure, given_options, resolve, validate

COMPONENTS: dict[str, type[Component]] = {
    "data": Dataset,
    "holdout": Holdout,
    "backbone": Backbone,
    "shifts": Shift,
    "methods": Method,
    "monitors": Monitor,
}
"""The keys that hold components, with their contracts."""

REQUIRED = ("data", "holdout", "backbone", "shifts", "methods")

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
    "metric": (Literal["accuracy", "error"], "accuracy"),
    "own_model": (bool, False),
}

KEYS = (*COMPONENTS, "protocol", "train", "tuning", *AXES, *SETTINGS)


def load(path: Path, overrides: Sequence[str] = (), format: int = document.FORMAT) -> Recipe:
    """The recipe in a file, changed by `KEY=VALUE` overrides."""
    mistakes = Mistakes()
    root = document.read(path, mistakes).in_format(format)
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

    variants = {key: variants_of(key, given[key], mistakes) for key in COMPONENTS if key in given}
    if len(variants.get("data", ())) > 1:
        mistakes.add(given["data"].where, "A recipe has one dataset. Run it once for each.")
    trainings = _trainings(given.get("train", root.with_value(None)), mistakes)
    axes = {key: _axis(key, given.get(key), mistakes) for key in AXES}
    settings = {
        key: validate(hint, key, given[key], mistakes) if key in given else default
        for key, (hint, default) in SETTINGS.items()
    }
    data, images = variants.get("data", []), settings["images"]
    protocols = read_protocols(given.get("protocol"), data, images, mistakes)
    if "methods" in variants:
        variants["methods"] = [Variant(without_map(n), swept) for n, swept in variants["methods"]]
        if protocols:
            variants["methods"] = list(map(protocols.with_settings, variants["methods"]))
    methods = variants.get("methods", [])
    tuning = read_tuning(given.get("tuning", root.with_value(None)), methods, mistakes)
    if tuning and settings["split"] == "validation":
        mistakes.add(
            given["split"].where,
            "Tuning selects on validation images, so they cannot also score the winner. "
            "Leave out `split` or `tuning`.",
        )
    labels = _result_labels(methods, tuning)
    # Overriding the methods may drop the file's baseline, which is no mistake.
    inherited = given.get("baseline") is written.get("baseline")
    if settings["baseline"] and not (inherited and given.get("methods") != written.get("methods")):
        _check_baseline(given["baseline"], labels, mistakes)

    # Importing a component may load torch. One with no options has nothing more to check,
    # so it waits until the recipe is known to be right. But only importing tells a holdout
    # from a shift.
    for key, entries in variants.items():
        for node, _ in entries:
            if given_options(node) or key == "holdout":
                build(COMPONENTS[key], node, mistakes)
            else:
                resolve(COMPONENTS[key], node, mistakes)
        check_labels(entries, mistakes)
    mistakes.raise_any()
    choices: dict[str, list[Choice[Any]]] = {
        key: choices_of(COMPONENTS[key], entries, mistakes) for key, entries in variants.items()
    }
    if protocols and "shifts" not in choices:
        choices["shifts"], images = protocols.shifts(mistakes), None  # They have their own cap.
    mistakes.raise_any()

    in_file = (m.label for m in choices["methods"] if m.where.rpartition(":")[0] == str(path))
    baseline = labels.get((settings["baseline"] or next(iter(labels))).lower())
    return Recipe(
        name=path.stem,
        data=choices["data"][0],
        holdouts=choices["holdout"],
        backbones=choices["backbone"],
        trainings=trainings,
        shifts=choices["shifts"],
        methods=choices["methods"],
        monitors=choices.get("monitors", []),
        tuning=tuning if tuning and tuning.methods else None,
        shots=axes["shots"],
        batch_sizes=axes["batch_size"],
        seeds=axes["seeds"],
        repeats=settings["repeats"],
        baseline=baseline,
        split=settings["split"],
        images=images,
        metric=settings["metric"],
        text=resolved_text(root, COMPONENTS, baseline),
        protocols=protocols,
        optional_methods=frozenset(in_file if protocols else ()),
        own_model=settings["own_model"],
    )


def _check_keys(root: Node, mistakes: Mistakes) -> None:
    advice = ""  # A misspelt key is one mistake: the key that it suggests is not also "missing".
    for key, node in root.value.items():
        if key not in KEYS:
            advice += (hint := suggestion(key, KEYS))
            mistakes.add(node.where, f"A recipe has no key '{key}'. {hint}")
    has_protocol = "protocol" in root.value and root.value["protocol"].value is not None
    for key in REQUIRED:
        if key == "shifts" and has_protocol:
            continue
        if key not in root.value and f"'{key}'" not in advice:
            kind = GROUPS[COMPONENTS[key]]
            mistakes.add(root.where, f"The key '{key}' is missing. See `zoo list {kind}s`.")


def _axis(key: str, node: Node | None, mistakes: Mistakes) -> list[int]:
    hint, default = AXES[key]
    if node is None:
        return [default]
    values = (validate(hint, key, one, mistakes) for one, _ in variants_of(key, node, mistakes))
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


def _check_baseline(node: Node, labels: dict[str, str], mistakes: Mistakes) -> None:
    wanted = node.text or ""
    if labels and wanted.lower() not in labels:
        hint = suggestion(wanted, labels)
        mistakes.add(node.where, f"The baseline '{wanted}' is not among the methods. {hint}")


def _result_labels(methods: list[Variant], tuning: Tuning | None) -> dict[str, str]:
    """For each way to name a method, in lower case, its label in the results."""
    labels: dict[str, str] = {}
    for entry in map(placeholder, methods):
        if tuning and entry.name in tuning.methods:
            labels[entry.name.lower()] = entry.name
        else:
            labels.setdefault(entry.label.lower(), entry.label)
            labels.setdefault(entry.name.lower(), entry.label)
    return labels
