"""Complete a run.json that was written before it described all that a report says."""

from contextlib import suppress
from typing import Any

from zoo.bench.recipe.load import load
from zoo.bench.store import RunFolder
from zoo.core import registry
from zoo.core.errors import ZooError
from zoo.engine.steps import reads_source


def current_manifest(folder: RunFolder) -> dict[str, Any]:
    """The run's manifest, with every field that this zoo writes. The file stays as it is."""
    manifest = folder.manifest()
    if "selections" not in manifest:
        _describe_tuning_and_labels(manifest, folder)
    manifest.setdefault("metric", "accuracy")
    for shift in manifest["shifts"].values():
        if "setting" not in shift:
            others = "mixed" if shift["use"].rpartition(":")[2] == "mixed" else "reset"
            shift["setting"] = "continual" if shift["continual"] else others
    if any("reads_source" not in cell for cell in manifest["cells"]):
        _describe_source(manifest)
    return manifest


def _describe_source(manifest: dict[str, Any]) -> None:
    """By today's methods of those names. One that is gone may have read the source."""
    reads = dict.fromkeys(manifest["methods"], True)
    for label, method in manifest["methods"].items():
        with suppress(ZooError):
            reads[label] = reads_source(registry.find("method", method["use"]).load())
    for cell in manifest["cells"]:
        labels = [f"{cell['method']} {options}".strip() for options in cell.get("candidates", [""])]
        cell["reads_source"] = any(reads.get(label, True) for label in labels)


def _describe_tuning_and_labels(manifest: dict[str, Any], folder: RunFolder) -> None:
    manifest |= {"selections": [], "monitors": [], "holdouts": {}}
    for shift in manifest["shifts"].values():
        shift |= {"use": shift["name"], "continual": False}
    for cell in manifest["cells"]:
        cell |= {"selection": "none", "labelled": cell["shots"] > 0}
    with suppress(ZooError):  # Its recipe or a plugin is gone. The figures are still reported.
        _describe_from_recipe(manifest, folder)


def _describe_from_recipe(manifest: dict[str, Any], folder: RunFolder) -> None:
    recipe = load(folder.path / "recipe.yaml", format=1)
    for holdout in recipe.holdouts:
        manifest["holdouts"][holdout.label] = {"name": holdout.name, "swept": dict(holdout.swept)}
    shifts = {shift.label: shift for shift in recipe.shifts}
    methods = {method.label: method for method in recipe.methods}
    for cell in manifest["cells"]:
        if (shift := shifts.get(cell["shift"])) and (method := methods.get(cell["method"])):
            described = {"use": shift.use, "continual": shift.component.continual}
            manifest["shifts"][shift.label] |= described
            cell["selection"] = recipe.selection_rule(method)
            cell["oracle"] |= recipe.selects_with_target_labels(method, shift)
            cell["labelled"] &= method.component.support != "unused"
