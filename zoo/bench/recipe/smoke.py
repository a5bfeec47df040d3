"""Shrink a recipe to a quick, offline trial of all its components."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from zoo.bench.recipe.model import Recipe, nested
from zoo.core.contracts.component import Component
from zoo.core.contracts.dataset import Dataset
from zoo.core.options import Choice

C = TypeVar("C", bound=Component)

MAX_SHOTS = 2
MAX_CANDIDATES = 2
"""Of a tuned method: the fewest that leave something to select."""


def smoke(recipe: Recipe, data: Choice[Dataset]) -> Recipe:
    """The recipe on `data`, with one seed, one repeat and the first of any swept options."""
    tuning = recipe.tuning
    return replace(
        recipe,
        data=replace(data, component=data.component.for_smoke()),
        holdouts=_first_of_each(recipe.holdouts),
        backbones=_first_of_each(recipe.backbones),
        trainings=_first_of_each(recipe.trainings),
        shifts=_first_of_each(recipe.shifts),
        methods=_first_of_each(recipe.methods, tuning.methods if tuning else ()),
        monitors=_first_of_each(recipe.monitors),
        tuning=replace(tuning, shifts=_first_of_each(tuning.shifts)) if tuning else None,
        shots=list(dict.fromkeys(min(shots, MAX_SHOTS) for shots in recipe.shots)),
        batch_sizes=recipe.batch_sizes[:1],
        seeds=recipe.seeds[:1],
        repeats=1,
        smoke=True,
    )


def _first_of_each(choices: Sequence[Choice[C]], tuned: Collection[str] = ()) -> list[Choice[C]]:
    """Among choices that differ only in options' values, the first, shrunk."""
    kept, counts = [], Counter[object]()
    for choice in choices:
        kind = (choice.name, *map(type, nested(choice.component)))
        counts[kind] += 1
        if counts[kind] <= (MAX_CANDIDATES if choice.name in tuned else 1):
            kept.append(replace(choice, component=_shrink(choice.component)))
    return kept


def _shrink(value: Any) -> Any:
    if isinstance(value, Component):
        options = {field.name: _shrink(getattr(value, field.name)) for field in fields(value)}
        return replace(value, **options).for_smoke()
    return type(value)(map(_shrink, value)) if type(value) in (list, tuple) else value
