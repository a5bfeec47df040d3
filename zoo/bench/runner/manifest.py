"""The record of a run: everything that a report needs besides the cells' results."""

import platform
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from zoo.bench.planner import Cell, Plan, Selection
from zoo.bench.published import published
from zoo.bench.recipe.model import Recipe, setting_of
from zoo.core import document, registry
from zoo.core.contracts.shift import Shift
from zoo.core.identity import digest, identity
from zoo.core.options import Choice
from zoo.data.decode import Decoded
from zoo.engine.steps import reads_source


def samples_key(shift: Choice[Shift]) -> str:
    """The name under which a few images of a shift are stored."""
    return digest(shift.label, identity(shift.component))


def versions() -> dict[str, str]:
    """Those of Python, of each package with components, and of the main libraries."""
    found = {"python": platform.python_version()}
    packages = dict.fromkeys(entry.package for entry in registry.entries())
    for package in (*packages, "torch", "timm", "numpy"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def manifest(
    plan: Plan, data: Decoded, device: str, with_source: Container[object]
) -> dict[str, Any]:
    """The content of run.json. `with_source` has the holdouts that leave images to train on."""
    recipe, heads = plan.recipe, list(data.collection.classes)
    places = {selection: place for place, selection in enumerate(plan.selections)}
    return {
        "recipe": recipe.name,
        "recipe_format": document.FORMAT,
        "smoke": recipe.smoke,
        "data": recipe.data.label,
        "fingerprint": data.fingerprint,
        "images": len(data.collection),
        "classes": {head: list(names) for head, names in data.collection.classes.items()},
        "heads": [*heads, "pair"] if len(heads) > 1 else heads,
        "split": recipe.split,
        "baseline": recipe.baseline,
        "metric": recipe.metric,
        "device": device,
        "versions": versions(),
        "holdouts": {
            holdout.label: {"name": holdout.name, "swept": dict(holdout.swept)}
            for holdout in recipe.holdouts
        },
        "shifts": {
            shift.label: {
                "name": shift.name,
                "use": shift.use,
                "swept": dict(shift.swept),
                "level": shift.component.level,
                "setting": setting_of(shift),
                "samples": samples_key(shift),
            }
            for shift in recipe.shifts
        },
        "methods": {
            method.label: {"use": method.use, "predicts": method.component.predicts}
            for method in recipe.methods
        },
        "monitors": [{"label": monitor.label, "use": monitor.use} for monitor in recipe.monitors],
        "selections": [_selection(selection, recipe) for selection in plan.selections],
        "cells": [_cell(cell, recipe, places, data, with_source) for cell in plan.cells],
    }


def trial_records(selection: Selection) -> dict[str, list[dict[str, Any]]]:
    """For each candidate, by its options, its validation cells."""
    return {
        method.options: [
            {"shift": c.shift.label, "repeat": c.repeat, "key": c.key, "request": c.request}
            for c in cells
        ]
        for method, cells in selection.trials.items()
    }


def _selection(selection: Selection, recipe: Recipe) -> dict[str, Any]:
    method, (trial, *_) = next(iter(selection.trials.items()))
    scope = {name: trial.coordinates[name] for name in ("holdout", "backbone", "seed", "shots")}
    return scope | {
        "batch_size": trial.usual_batch,
        "method": method.name,
        "rule": recipe.selection_rule(method),
        "trials": trial_records(selection),
    }


def _cell(
    cell: Cell,
    recipe: Recipe,
    places: Mapping[Selection, int],
    data: Decoded,
    with_source: Container[object],
) -> dict[str, Any]:
    """A tuned cell has no key. Its winner's entry among `candidates` completes it."""
    record = cell.coordinates | _computation(cell, recipe, with_source)
    record |= {"usual_batch": cell.usual_batch, "selection": recipe.selection_rule(cell.method)}
    if figure := published(recipe, cell, data.collection):
        record["published"] = asdict(figure)
    if cell.selection:
        candidates = {
            name: _computation(one, recipe, with_source) for name, one in cell.candidates.items()
        }
        record |= {"key": None, "selected_by": places[cell.selection], "candidates": candidates}
    return record


def _computation(cell: Cell, recipe: Recipe, with_source: Container[object]) -> dict[str, Any]:
    method = cell.method.component
    return {
        "oracle": method.oracle or recipe.selects_with_target_labels(cell.method, cell.shift),
        "offline": method.offline(cell.shots),
        "labelled": cell.has_support,
        "reads_source": cell.model.holdout in with_source and reads_source(type(method)),
        "key": cell.key,
        "request": cell.request,
    }
