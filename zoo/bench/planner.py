"""Expand a recipe into cells."""

from __future__ import annotations

from collections.abc import Collection, Sized
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, product
from math import prod
from typing import Any

from zoo.bench.recipe.model import Recipe
from zoo.core.contracts.component import Component
from zoo.core.contracts.method import Method
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.shift import Holdout, Shift
from zoo.core.contracts.training import Training
from zoo.core.errors import ZooError
from zoo.core.identity import digest, identity
from zoo.core.options import Choice
from zoo.models.training.plan import ModelPlan

MAX_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class Cell:
    """One method on one stream."""

    model: ModelPlan
    shift: Choice[Shift]
    repeat: int
    shots: int
    usual_batch: int
    """The recipe's batch size, which a shift may override."""
    method: Choice[Method]
    split: str
    images: int | None
    monitors: tuple[Choice[Monitor], ...] = ()
    source_only: bool = False
    """Whether the images that the holdout reserved, such as other domains, are out of reach."""
    selection: Selection | None = None
    """Set for a tuned method. `method` and `model` are then only its first candidate's."""

    @property
    def method_label(self) -> str:
        """What the results call the method."""
        return self.method.name if self.selection else self.method.label

    @property
    def batch_size(self) -> int:
        """How many images arrive at once."""
        return self.shift.component.batch_size or self.usual_batch

    @cached_property
    def candidates(self) -> dict[str, Cell]:
        """For each candidate of a tuned method, by its options, the cell to run if it wins."""
        trials = self.selection.trials if self.selection else {}
        return {
            method.options: replace(self, model=cells[0].model, method=method, selection=None)
            for method, cells in trials.items()
        }

    @property
    def has_support(self) -> bool:
        """Whether the method gets labelled images of the shift."""
        return self.shots > 0 and self.method.component.support != "unused"

    @property
    def family(self) -> tuple[Choice[Holdout], str, int]:
        """The holdout, backbone and seed: cells that agree on these hold their models together."""
        return self.model.holdout, self.model.backbone_label, self.model.seed

    @property
    def draw(self) -> tuple[object, ...]:
        """Cells that agree on this meet the same images."""
        return *self.family, self.shift, self.repeat, self.split

    @property
    def coordinates(self) -> dict[str, Any]:
        """The cell's place in the results."""
        return {
            "holdout": self.model.holdout.label,
            "backbone": self.model.backbone_label,
            "shift": self.shift.label,
            "shots": self.shots,
            "batch_size": self.batch_size,
            "method": self.method_label,
            "seed": self.model.seed,
            "repeat": self.repeat,
        }

    @property
    def title(self) -> str:
        """The cell in words."""
        shots = f", {self.shots} shots" if self.shots else ""
        return (
            f"{self.method_label} on {self.shift.label}{shots} ({self.model.holdout.label}, "
            f"{self.model.backbone_label}, batches of {self.batch_size}, "
            f"seed {self.model.seed}, repeat {self.repeat})"
        )

    @cached_property
    def key(self) -> str:
        """All that determines the predictions, but for the data.

        Labels do not count, and nor do shots for a method that takes none: such cells
        are computed once.
        """
        shots = self.shots if self.has_support else 0
        parts = [_hash(part.component, code=True) for part in (self.shift, self.method)]
        parts += [_hash(monitor.component, code=True) for monitor in self.monitors]
        if self.source_only:
            parts.append("source only")
        return digest(
            self.model.key, parts, self.repeat, shots, self.batch_size, self.split, self.images
        )

    @cached_property
    def request(self) -> str:
        """What the recipe asked for. Unlike `key`, it outlasts an edit of a plugin's code."""
        model = self.model
        parts = [model.holdout.component, model.backbone, *model.phases, self.shift.component]
        if self.selection:
            # The trials ask for the models and the options, so that candidates can be added.
            parts = [self.shift.component]
        else:
            parts.append(self.method.component)
        hashes = [_hash(part, code=False) for part in parts]
        if self.source_only:
            hashes.append("source only")
        return digest(hashes, self.coordinates, self.split, self.images)


@cache
def _hash(component: Component, *, code: bool) -> str:
    return digest(identity(component, code=code))


@dataclass(frozen=True, eq=False)
class Selection:
    """One choice among a tuned method's candidates, for one source model."""

    trials: dict[Choice[Method], list[Cell]]
    """Each candidate's cells on the validation streams."""


@dataclass(frozen=True)
class Plan:
    """A recipe's cells, in an order that builds each stream once."""

    recipe: Recipe
    cells: list[Cell]
    """One for each result. That of a tuned method awaits its `selection`."""

    @cached_property
    def selections(self) -> list[Selection]:
        """The choices that tuning makes."""
        return list(dict.fromkeys(cell.selection for cell in self.cells if cell.selection))

    @cached_property
    def trials(self) -> list[Cell]:
        """The validation cells of all the selections, those of one stream together."""
        streams: dict[object, list[Cell]] = {}
        for selection in self.selections:
            for trial in chain(*selection.trials.values()):
                streams.setdefault(trial.draw, []).append(trial)
        return list(chain(*streams.values()))

    @property
    def requests(self) -> set[str]:
        """All that the recipe asks for."""
        return {cell.request for cell in self.cells + self.trials}

    def only(self, pairs: Collection[tuple[str, str]]) -> Plan:
        """The cells of these backbones and methods, as the results label them."""
        cells = [c for c in self.cells if (c.model.backbone_label, c.method_label) in pairs]
        labels = {cell.method_label for cell in cells}
        recipe = self.recipe
        methods = [
            m for m in recipe.methods if (m.name if recipe.is_tuned(m) else m.label) in labels
        ]
        return Plan(replace(recipe, methods=methods), cells)

    @property
    def models(self) -> list[ModelPlan]:
        """Every model to be trained, each after the one it starts from."""
        found: dict[str, ModelPlan] = {}

        def add(model: ModelPlan | None) -> None:
            if model is not None and model.key not in found:
                add(model.parent)
                found[model.key] = model

        for cell in self.cells + self.trials:
            add(cell.model)
        return list(found.values())


def plan(recipe: Recipe) -> Plan:
    """The recipe's cells. Reads no data and no weights."""
    sources = (recipe.holdouts, recipe.backbones, recipe.trainings, recipe.seeds)
    draws = (range(recipe.repeats), recipe.shots, recipe.batch_sizes)
    axes: tuple[Sized, ...] = (*sources, *draws)
    per_stream = len(recipe.shifts) * len(recipe.methods)
    if recipe.tuning:
        per_stream += len(recipe.tuning.shifts) * sum(map(recipe.is_tuned, recipe.methods))
    count = per_stream * prod(map(len, axes))
    if count > MAX_CELLS:
        raise ZooError(f"The recipe has {count:,} cells; a run has at most {MAX_CELLS:,}.")
    cells, monitors = [], tuple(recipe.monitors)
    for holdout, backbone, training, seed in product(*sources):
        label = f"{backbone.label} {training.label}".strip()
        models = {
            method: ModelPlan(
                holdout,
                method.component.backbone(backbone.component),
                _phases(method.component, training.component, smoke=recipe.smoke),
                seed,
                label,
            )
            for method in recipe.methods
        }
        shifts = [s for s in recipe.shifts if s.component.applies_to(holdout.component)]
        family = [
            Cell(model, shift, repeat, shots, size, method, recipe.split, recipe.images, monitors)
            for shift, repeat, shots, size, (method, model) in product(
                shifts, *draws, models.items()
            )
            if shots or method.component.support != "required"
        ]
        cells += _with_selections(family, recipe)
    return Plan(recipe, cells)


def _with_selections(family: list[Cell], recipe: Recipe) -> list[Cell]:
    """One source model's cells, with one cell in place of each tuned method's candidates.

    Each source model selects for itself. Pooling over holdouts would leak, as one holdout's
    source domain is another's target.
    """
    if recipe.tuning is None:
        return family
    on_source = recipe.tuning.rule == "source"
    selections: dict[object, Selection] = {}
    cells = []
    for cell in family:
        if not recipe.is_tuned(cell.method):
            cells.append(cell)
            continue
        scope = (cell.method.name, cell.shots, cell.usual_batch, None if on_source else cell.shift)
        selection = selections.setdefault(scope, Selection({}))
        if cell.method not in selection.trials:
            trial = replace(cell, split="validation", monitors=(), source_only=on_source)
            selection.trials[cell.method] = [
                replace(trial, shift=shift, repeat=repeat)
                for shift in recipe.tuning.shifts or [cell.shift]
                for repeat in range(recipe.repeats)
            ]
        if cell.method is next(iter(selection.trials)):
            cells.append(replace(cell, selection=selection))
    return cells


def _phases(method: Method, source: Training, *, smoke: bool) -> tuple[Training, ...]:
    return tuple(phase.for_smoke() if smoke else phase for phase in method.training(source))
