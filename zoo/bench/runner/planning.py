"""From a recipe's file to its cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.bench.planner import Plan, plan
from zoo.bench.recipe.load import load
from zoo.bench.recipe.smoke import smoke as shrink
from zoo.core import defaults, registry
from zoo.core.document import FORMAT
from zoo.core.options import Choice

if TYPE_CHECKING:
    from zoo.bench.store import RunFolder


def planned(
    path: Path, overrides: Sequence[str] = (), *, smoke: bool, format: int = FORMAT
) -> Plan:
    """The plan of a recipe, or of its smoke run."""
    recipe = load(path, overrides, format)
    if smoke:
        drawn = registry.find("dataset", defaults.SMOKE_DATASET)
        recipe = shrink(recipe, Choice(drawn.load()(), drawn.name))
    return plan(recipe)


def stored_plan(folder: RunFolder) -> Plan:
    """The plan of the recipe that a run has stored, with the meaning that it had then."""
    manifest = folder.manifest()
    path = folder.path / "recipe.yaml"
    return planned(path, smoke=manifest["smoke"], format=recipe_format(manifest))


def recipe_format(manifest: Mapping[str, Any]) -> int:
    """The format of the recipe that is stored beside this run.json."""
    return int(manifest.get("recipe_format", 1))
