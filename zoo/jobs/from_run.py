"""Get a model back from a run."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path

from zoo.contracts.model import Model
from zoo.device import find_device
from zoo.engine.steps import implements
from zoo.errors import ZooError, suggestion
from zoo.planner import Cell
from zoo.runner.cell import Episode, play
from zoo.runner.planning import planned
from zoo.runner.run import Run
from zoo.store import RunFolder
from zoo.training.models import Models


def from_run(
    run: str | Path, where: Mapping[str, str | int] | None = None, *, device: str | None = None
) -> Model:
    """A run's source model or, if `where` names a `method`, that method's at its stream's end.

    `where` picks by the columns of results.csv. Left out, `seed` and `repeat` are the first.
    The cell is played again, and a model that has left the cache is trained again.
    """
    folder, where = RunFolder(Path(run).expanduser()), where or {}
    manifest = folder.manifest()
    plan = planned(folder.path / "recipe.yaml", smoke=manifest["smoke"])
    cell = _pick(plan.cells, where)
    if "method" in where and not implements(cell.method.component, "export"):
        raise ZooError(
            f"The state of '{cell.method.label}' cannot be exported: it is more than weights."
        )
    prepared = Run(plan, find_device(device))
    if prepared.data.fingerprint != manifest["fingerprint"]:
        raise ZooError(f"The images are no longer those that {run} was run on.")
    models = Models(prepared.data, prepared.parts[cell.model.holdout], prepared.device)
    if "method" in where:
        episode = Episode(models.parts, cell)
        model = play(cell, episode, models).session.export()
    else:
        model = models.get(cell.model.after(1)).model
    return deepcopy(model).cpu().eval().requires_grad_(False)


def _pick(cells: list[Cell], where: Mapping[str, str | int]) -> Cell:
    for column, value in where.items():
        if column not in cells[0].coordinates:
            raise ZooError(
                f"No column '{column}' picks a cell. {suggestion(column, cells[0].coordinates)}"
            )
        choices = dict.fromkeys(str(cell.coordinates[column]) for cell in cells)
        cells = [c for c in cells if str(c.coordinates[column]).lower() == str(value).lower()]
        if not cells:
            raise ZooError(f"The run has no {column} '{value}'. {suggestion(str(value), choices)}")
    deciding = [
        "holdout",
        "backbone",
        *(("shift", "shots", "batch_size") if "method" in where else ()),
    ]
    for column in deciding:
        if len(choices := dict.fromkeys(str(cell.coordinates[column]) for cell in cells)) > 1:
            raise ZooError(
                f"Say which {column}, as in '{column}={next(iter(choices))}'. "
                f"The run has: {', '.join(choices)}."
            )
    # The source model is the one that starts from the recipe's own backbone.
    return (
        cells[0]
        if "method" in where
        else max(cells, key=lambda cell: cell.model.backbone.pretrained)
    )
