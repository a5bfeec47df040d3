"""`zoo validate`."""

from zoo.cli.arguments import Code, Overrides, Plugins, RecipeName
from zoo.core.terminal import printable


def validate(
    recipe: RecipeName, overrides: Overrides = None, plugins: Plugins = None, code: Code = None
) -> None:
    """Check a recipe, without reading its data or any weights."""
    from zoo.bench.run import checked_plan

    plan = checked_plan(recipe, overrides or (), smoke=False)
    counts = f"Cells: {len(plan.cells)}. Models: {len(plan.models)}."
    if plan.trials:
        counts += f" Validation cells for tuning: {len(plan.trials)}."
    print(f"{printable(recipe)} is valid. {counts}")
