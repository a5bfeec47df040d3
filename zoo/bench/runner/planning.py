"""From a recipe's file to its cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.bench.planner import Plan, plan
from zoo.bench.recipe.load import load
from zoo.bench.recipe.model import Recipe
from zoo.bench.recipe.smoke import smoke as shrink
from zoo.core import defaults, model_code, registry
from zoo.core.document import FORMAT
from zoo.core.errors import ZooError
from zoo.core.options import Choice

if TYPE_CHECKING:
    from zoo.bench.store import RunFolder


def planned(
    path: Path, overrides: Sequence[str] = (), *, smoke: bool, format: int = FORMAT
) -> Plan:
    """The plan of a recipe, or of its smoke run."""
    recipe = load(path, overrides, format)
    if recipe.own_model:
        recipe = _with_code(recipe)
    if smoke:
        drawn = registry.find("dataset", defaults.SMOKE_DATASET)
        recipe = shrink(recipe, Choice(drawn.load()(), drawn.name))
    return plan(recipe)


def _with_code(recipe: Recipe) -> Recipe:
    """The recipe with the code of `--model` in place of its backbones' `model`."""
    if (code := model_code.supplied()) is None:
        raise ZooError(
            "This recipe's backbone is made by your own code, which no file may name. "
            "Give it with --model net.py:build."
        )
    backbones = {}
    for choice in recipe.backbones:
        if (own := choice.component.with_code(code)) is None:
            raise ZooError(
                f"{choice.where}: --model supplies the code of the backbone `trained`, and this "
                f"is '{choice.name}'. Write backbone: {{use: trained, file: weights.pt}}."
            )
        swept = tuple(pair for pair in choice.swept if pair[0] != "model")
        choice = replace(choice, component=own, swept=swept)
        backbones[choice.label] = choice
    return replace(recipe, backbones=list(backbones.values()))


def stored_plan(folder: RunFolder) -> Plan:
    """The plan of the recipe that a run has stored, with the meaning that it had then."""
    manifest = folder.manifest()
    path = folder.path / "recipe.yaml"
    stored = planned(path, smoke=manifest["smoke"], format=recipe_format(manifest))
    if stored.recipe.protocols is None:
        return stored
    return stored.only({(cell["backbone"], cell["method"]) for cell in manifest["cells"]})


def recipe_format(manifest: Mapping[str, Any]) -> int:
    """The format of the recipe that is stored beside this run.json."""
    return int(manifest.get("recipe_format", 1))
