"""Shrink a recipe to a quick, offline trial of all its components."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from zoo.contracts.component import Component
from zoo.contracts.dataset import Dataset
from zoo.recipe.model import Choice, Recipe

C = TypeVar("C", bound=Component)

MAX_SHOTS = 2


def smoke(recipe: Recipe, data: Choice[Dataset]) -> Recipe:
    """The recipe on `data`, with one seed, one repeat and the first of any swept options."""
    return replace(
        recipe,
        data=replace(data, component=data.component.for_smoke()),
        holdouts=_first_of_each(recipe.holdouts),
        backbones=_first_of_each(recipe.backbones),
        trainings=_first_of_each(recipe.trainings),
        shifts=_first_of_each(recipe.shifts),
        methods=_first_of_each(recipe.methods),
        shots=list(dict.fromkeys(min(shots, MAX_SHOTS) for shots in recipe.shots)),
        batch_sizes=recipe.batch_sizes[:1],
        seeds=recipe.seeds[:1],
        repeats=1,
        smoke=True,
    )


def _first_of_each(choices: Sequence[Choice[C]]) -> list[Choice[C]]:
    first: dict[object, Choice[C]] = {}
    for choice in choices:
        first.setdefault((choice.name, _kinds(choice.component)), choice)
    return [replace(choice, component=_shrunk(choice.component)) for choice in first.values()]


def _kinds(value: object) -> tuple[type, ...]:
    """The classes of a component and of those nested in it."""
    if isinstance(value, Component):
        return (type(value), *_kinds([getattr(value, field.name) for field in fields(value)]))
    return sum(map(_kinds, value), ()) if isinstance(value, list | tuple) else ()


def _shrunk(value: Any) -> Any:
    if isinstance(value, Component):
        nested = {field.name: _shrunk(getattr(value, field.name)) for field in fields(value)}
        return replace(value, **nested).for_smoke()
    return type(value)(map(_shrunk, value)) if type(value) in (list, tuple) else value
