"""Expand a recipe into cells, and refuse what cannot work before anything is trained."""

from __future__ import annotations

from collections.abc import Sized
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from math import prod
from typing import Any

from zoo.contracts.backbone import Backbone
from zoo.contracts.component import Component
from zoo.contracts.method import Method
from zoo.contracts.shift import Holdout, Shift
from zoo.contracts.training import Training
from zoo.errors import ZooError
from zoo.identity import digest, identity
from zoo.recipe.document import Mistakes
from zoo.recipe.model import Choice, Recipe

MAX_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class ModelPlan:
    """A model that some cells need: a backbone after a chain of training phases."""

    holdout: Choice[Holdout]
    backbone: Backbone
    phases: tuple[Training, ...]
    seed: int
    backbone_label: str

    @cached_property
    def parent(self) -> ModelPlan | None:
        """The model that the last phase starts from."""
        return self.after(len(self.phases) - 1) if len(self.phases) > 1 else None

    def after(self, phases: int) -> ModelPlan:
        """This model after only its first phases."""
        return self if phases == len(self.phases) else replace(self, phases=self.phases[:phases])

    @cached_property
    def key(self) -> str:
        """All that determines the weights, but for the data."""
        return digest(identity([self.holdout.component, self.backbone, self.phases, self.seed]))

    @property
    def title(self) -> str:
        """The model in words."""
        steps = " > ".join(phase.title for phase in self.phases)
        start = "" if self.backbone.pretrained else " from scratch"
        return f"{self.backbone_label}{start} ({steps}) on {self.holdout.label}, seed {self.seed}"


@dataclass(frozen=True, eq=False)
class Cell:
    """One method on one stream."""

    model: ModelPlan
    shift: Choice[Shift]
    repeat: int
    shots: int
    usual_batch: int
    """The recipe's batch size."""
    method: Choice[Method]
    split: str
    images: int | None

    @property
    def batch_size(self) -> int:
        """How many images arrive at once."""
        return self.shift.component.batch_size or self.usual_batch

    @property
    def family(self) -> tuple[Choice[Holdout], str, int]:
        """The holdout, backbone and seed: cells that agree on these hold their models together."""
        return self.model.holdout, self.model.backbone_label, self.model.seed

    @property
    def draw(self) -> tuple[object, ...]:
        """Cells that agree on this meet the same images."""
        return *self.family, self.shift, self.repeat

    @property
    def coordinates(self) -> dict[str, Any]:
        """The cell's place in the results."""
        return {
            "holdout": self.model.holdout.label,
            "backbone": self.model.backbone_label,
            "shift": self.shift.label,
            "shots": self.shots,
            "batch_size": self.batch_size,
            "method": self.method.label,
            "seed": self.model.seed,
            "repeat": self.repeat,
        }

    @property
    def title(self) -> str:
        """The cell in words."""
        shots = f", {self.shots} shots" if self.shots else ""
        return (
            f"{self.method.label} on {self.shift.label}{shots} ({self.model.holdout.label}, "
            f"{self.model.backbone_label}, batches of {self.batch_size}, "
            f"seed {self.model.seed}, repeat {self.repeat})"
        )

    @cached_property
    def key(self) -> str:
        """All that determines the predictions, but for the data.

        Labels do not count, and nor do shots for a method that takes none: such cells
        are computed once.
        """
        shots = 0 if self.method.component.support == "unused" else self.shots
        parts = [_hash(part.component, code=True) for part in (self.shift, self.method)]
        return digest(
            self.model.key, parts, self.repeat, shots, self.batch_size, self.split, self.images
        )

    @cached_property
    def request(self) -> str:
        """What the recipe asked for. Unlike `key`, it outlasts an edit of a plugin's code."""
        model = self.model
        parts = [model.holdout.component, model.backbone, *model.phases]
        parts += [self.shift.component, self.method.component]
        return digest(
            [_hash(part, code=False) for part in parts], self.coordinates, self.split, self.images
        )


@cache
def _hash(component: Component, *, code: bool) -> str:
    return digest(identity(component, code=code))


@dataclass(frozen=True)
class Plan:
    """A recipe's cells, in an order that builds each stream once."""

    recipe: Recipe
    cells: list[Cell]

    @property
    def models(self) -> list[ModelPlan]:
        """Every model to be trained, each after the one it starts from."""
        found: dict[str, ModelPlan] = {}

        def add(model: ModelPlan | None) -> None:
            if model is not None and model.key not in found:
                add(model.parent)
                found[model.key] = model

        for cell in self.cells:
            add(cell.model)
        return list(found.values())


def plan(recipe: Recipe) -> Plan:
    """The recipe's cells. Reads no data and no weights."""
    sources = (recipe.holdouts, recipe.backbones, recipe.trainings, recipe.seeds)
    streams = (recipe.shifts, range(recipe.repeats), recipe.shots, recipe.batch_sizes)
    axes: tuple[Sized, ...] = sources + streams + (recipe.methods,)
    count = prod(map(len, axes))
    if count > MAX_CELLS:
        raise ZooError(f"The recipe has {count:,} cells; a run has at most {MAX_CELLS:,}.")
    cells = []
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
        cells += [
            Cell(models[method], shift, repeat, shots, size, method, recipe.split, recipe.images)
            for shift, repeat, shots, size, method in product(*streams, recipe.methods)
            if shots or method.component.support != "required"
        ]
    return Plan(recipe, cells)


def _phases(method: Method, source: Training, *, smoke: bool) -> tuple[Training, ...]:
    return tuple(phase.for_smoke() if smoke else phase for phase in method.training(source))


def check(plan: Plan) -> None:
    """Refuse every method that cannot work with the recipe's shots or backbones."""
    from zoo.contracts.model import Model

    recipe, mistakes = plan.recipe, Mistakes()
    for method in recipe.methods:
        if method.component.support == "required" and not any(recipe.shots):
            mistakes.add(method.where, f"'{method.name}' needs labelled images. Set shots: 5, say.")
    for backbone in recipe.backbones:
        has_heads = type(backbone.component).finish is not Backbone.finish
        for training in recipe.trainings:
            if training.component.epochs == 0 and not has_heads:
                mistakes.add(
                    training.where, f"With 0 epochs, {backbone.label}'s heads stay random."
                )
        untrained = replace(backbone.component, pretrained=False)
        try:
            blank = Model(untrained, recipe.data.component.size, {"class": ["a", "b"]})
        except ZooError as error:
            mistakes.add(backbone.where, str(error))
            continue
        for method in recipe.methods:
            model = deepcopy(blank)
            try:
                for phase in method.component.training(recipe.trainings[0].component):
                    phase.extend(model)
                method.component.check(model)
            except ZooError as error:
                mistakes.add(
                    method.where, f"'{method.name}' cannot adapt {backbone.label}: {error}"
                )
    mistakes.raise_any()
