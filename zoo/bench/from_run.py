"""Get a model back from a run."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import nn

from zoo.bench.planner import Cell, Plan
from zoo.bench.recipe.retired import as_it_ran
from zoo.bench.runner.cell import Episode, play
from zoo.bench.runner.planning import recipe_format, stored_plan
from zoo.bench.runner.run import reopen
from zoo.bench.selection import rank
from zoo.bench.store import RunFolder
from zoo.core.contracts.batch import Labelled
from zoo.core.contracts.model import Model
from zoo.core.contracts.reference import Reference
from zoo.core.contracts.split import Split
from zoo.core.device import find_device
from zoo.core.errors import ZooError, suggestion
from zoo.core.model_code import model_code
from zoo.core.plugin_files import plugin_files
from zoo.data.activations import Activations
from zoo.data.batches import unlabelled
from zoo.data.folders import subsample
from zoo.engine.describing import MOST_IMAGES, describe_target, describe_training
from zoo.engine.steps import implements
from zoo.models.fast_layers import use_plain_layers
from zoo.models.training.models import Models


def from_run(
    run: str | Path,
    where: Mapping[str, str | int] | None = None,
    *,
    device: str | None = None,
    plugins: Sequence[str | Path] = (),
    model: str | None = None,
) -> Model:
    """A run's source model or, if `where` names a `method`, that method's at its stream's end.

    `where` picks by the columns of results.csv. Left out, `seed` and `repeat` are the first.
    The cell is played again, and a model that has left the cache is trained again. `model` is the
    code that the run was given, such as `net.py:build`.
    """
    with plugin_files(plugins), model_code(model):
        return _replay(RunFolder(Path(run).expanduser()), where or {}, device)


def _replay(folder: RunFolder, where: Mapping[str, str | int], device: str | None) -> Model:
    plan = stored_plan(folder)
    cell = _pick(plan.cells, where)
    if "method" in where:
        cell = _winner(cell, plan, folder)
        method = as_it_ran(cell.method, cell.shots, recipe_format(folder.manifest()))
        cell = replace(cell, method=method)
        if not implements(cell.method.component, "export"):
            raise ZooError(
                f"The state of '{cell.method.label}' cannot be exported: it is more than weights."
            )
    prepared = reopen(folder, find_device(device), plan)
    models = Models(prepared.data, prepared.parts[cell.model.holdout], prepared.device)
    if "method" in where:
        episode = Episode(models.parts, cell)
        with play(cell, episode, models) as played:
            model = played.session.export()
    else:
        model = models.get(cell.model.after(1)).model
    model = use_plain_layers(deepcopy(model)).eval().requires_grad_(False)
    if isinstance(model.neck, nn.Identity):  # No file holds a method's own layers.
        frozen = Activations(model)
        if model.reference:  # A method has changed it.
            model.reference = _describe_stream(frozen, episode.stream)
        elif len(models.parts.train) and len(models.parts.validation):
            model.reference = describe_training(frozen, models.parts, "export")
    return model.cpu()


def _describe_stream(frozen: Activations, stream: Split) -> Reference:
    """By the images of its last segment, to which the model has come. Their labels stay unread."""
    segments = stream.segments.index
    latest = np.flatnonzero(segments == segments[-1])[-MOST_IMAGES:]
    images = unlabelled(stream.take(subsample(latest, len(latest))), frozen)
    answers = {head: logits.argmax(1) for head, logits in images.logits.items()}
    return describe_target(frozen.model, Labelled(images, answers), labels_are_answers=True)


def _winner(cell: Cell, plan: Plan, folder: RunFolder) -> Cell:
    """The cell itself or, if its method is tuned, that of the candidate which the run selected."""
    if cell.selection is None:
        return cell
    record = folder.manifest()["selections"][plan.selections.index(cell.selection)]
    winner = rank(folder, record["trials"]).winner
    if winner is None:
        raise ZooError(f"The run has selected no options for '{cell.method_label}'. Run it again.")
    return cell.candidates[winner]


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
    deciding = ["holdout", "backbone"]
    if "method" in where:
        deciding += ["shift", "shots", "batch_size"]
    for column in deciding:
        if len(choices := dict.fromkeys(str(cell.coordinates[column]) for cell in cells)) > 1:
            raise ZooError(
                f"Say which {column}, as in '{column}={next(iter(choices))}'. "
                f"The run has: {', '.join(choices)}."
            )
    if "method" in where:
        return cells[0]
    # The source model starts from the recipe's own backbone, not a method's from scratch.
    return max(cells, key=lambda cell: cell.model.backbone.pretrained)
