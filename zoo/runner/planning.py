"""From a recipe's file to its cells."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from zoo import registry
from zoo.planner import Plan, plan
from zoo.recipe.load import load
from zoo.recipe.model import Choice
from zoo.recipe.smoke import smoke as shrink

if TYPE_CHECKING:
    from zoo.store import RunFolder

SMOKE_DATA = f"{registry.DISTRIBUTION}:glyphs"


def planned(path: Path, overrides: Sequence[str] = (), *, smoke: bool) -> Plan:
    """The plan of a recipe, or of its smoke run."""
    recipe = load(path, overrides)
    if smoke:
        recipe = shrink(recipe, Choice(registry.find("dataset", SMOKE_DATA).load()(), "glyphs"))
    return plan(recipe)


def stored_plan(folder: RunFolder) -> Plan:
    """The plan of the recipe that a run has stored."""
    return planned(folder.path / "recipe.yaml", smoke=folder.manifest()["smoke"])
