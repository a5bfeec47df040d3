"""From a recipe's file to its cells."""

from collections.abc import Sequence
from pathlib import Path

from zoo import registry
from zoo.planner import Plan, plan
from zoo.recipe.load import load
from zoo.recipe.model import Choice
from zoo.recipe.smoke import smoke as shrink

SMOKE_DATA = f"{registry.DISTRIBUTION}:glyphs"


def planned(path: Path, overrides: Sequence[str] = (), *, smoke: bool) -> Plan:
    """The plan of a recipe, or of its smoke run."""
    recipe = load(path, overrides)
    if smoke:
        recipe = shrink(recipe, Choice(registry.find("dataset", SMOKE_DATA).load()(), "glyphs"))
    return plan(recipe)
