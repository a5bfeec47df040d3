"""`zoo validate`."""

from zoo.cli.arguments import Overrides, RecipeName
from zoo.recipe.bundled import locate
from zoo.terminal import printable


def validate(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Check a recipe, without reading its data or any weights."""
    from zoo import planner
    from zoo.recipe.load import load

    plan = planner.plan(load(locate(recipe), overrides or ()))
    planner.check(plan)
    print(f"{printable(recipe)} is valid. Cells: {len(plan.cells)}. Models: {len(plan.models)}.")
