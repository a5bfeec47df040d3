"""What `zoo run --dry-run` prints."""

from collections.abc import Mapping, Sequence

from zoo.bench.planner import Cell, Plan
from zoo.core.terminal import printable

MOST_LINES = 20
WIDTH = 80


def print_plan(plan: Plan) -> None:
    """The models and the cells: each of a few, or else the values along each axis of their grid."""
    models = plan.models
    axes = {
        "Backbones": [
            model.backbone_label + ("" if model.backbone.pretrained else " from scratch")
            for model in models
        ],
        "Training": [" > ".join(phase.title for phase in model.phases) for model in models],
        "Holdouts": [model.holdout.label for model in models],
        "Seeds": [str(model.seed) for model in models],
    }
    _print_grid("Models to train", [model.title for model in models], axes)
    if tuning := plan.recipe.tuning:
        _print_cells(f"Cells on {tuning.rule} validation images, to tune", plan.trials)
    _print_cells("Cells", plan.cells)


def _print_cells(heading: str, cells: Sequence[Cell]) -> None:
    axes = {
        "Methods": [cell.method_label for cell in cells],
        "Shifts": [cell.shift.label for cell in cells],
        "Holdouts": [cell.model.holdout.label for cell in cells],
        "Backbones": [cell.model.backbone_label for cell in cells],
        "Shots": [str(cell.shots) for cell in cells],
        "Batch sizes": [str(cell.batch_size) for cell in cells],
        "Seeds": [str(cell.model.seed) for cell in cells],
        "Repeats": [str(cell.repeat) for cell in cells],
    }
    _print_grid(heading, [cell.title for cell in cells], axes)


def _print_grid(heading: str, titles: list[str], axes: Mapping[str, list[str]]) -> None:
    lines = [f"{heading}: {len(titles)}"]
    if len(titles) <= MOST_LINES:
        lines += [f"  {title}" for title in titles]
    else:
        for axis, column in axes.items():
            lines += _wrapped(axis, list(dict.fromkeys(column)))
    print(printable("\n".join(lines)))


def _wrapped(axis: str, values: list[str]) -> list[str]:
    """Lines that break between values, which may have spaces of their own."""
    lines = [f"  {axis} ({len(values)}):"]
    for value in values:
        if len(lines[-1]) + len(value) + 2 > WIDTH:
            lines.append("   ")
        lines[-1] += f" {value},"
    return [*lines[:-1], lines[-1].removesuffix(",")]
