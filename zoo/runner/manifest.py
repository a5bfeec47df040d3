"""The record of a run: everything that a report needs besides the cells' results."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from zoo import registry
from zoo.contracts.shift import Shift
from zoo.data.decode import Decoded
from zoo.identity import digest, identity
from zoo.planner import Plan
from zoo.recipe.model import Choice


def samples_key(shift: Choice[Shift]) -> str:
    """The name under which a few images of a shift are stored."""
    return digest(shift.label, identity(shift.component))


def manifest(plan: Plan, data: Decoded, device: str) -> dict[str, Any]:
    """The content of run.json."""
    recipe, heads = plan.recipe, list(data.collection.classes)
    versions = {"python": platform.python_version()}
    for package in (*(entry.package for entry in registry.entries()), "torch", "timm", "numpy"):
        with suppress(PackageNotFoundError):
            versions[package] = versions.get(package) or version(package)
    return {
        "recipe": recipe.name,
        "smoke": recipe.smoke,
        "data": recipe.data.label,
        "fingerprint": data.fingerprint,
        "images": len(data.collection),
        "classes": {head: list(names) for head, names in data.collection.classes.items()},
        "heads": heads + ["pair"] * (len(heads) > 1),
        "split": recipe.split,
        "baseline": recipe.baseline,
        "device": device,
        "versions": versions,
        "shifts": {
            shift.label: {
                "name": shift.name,
                "swept": dict(shift.swept),
                "level": shift.component.level,
                "samples": samples_key(shift),
            }
            for shift in recipe.shifts
        },
        "methods": {
            method.label: {"use": method.use, "predicts": method.component.predicts}
            for method in recipe.methods
        },
        "cells": [
            cell.coordinates
            | {
                "oracle": cell.method.component.oracle,
                "offline": cell.method.component.offline(cell.shots),
                "usual_batch": cell.usual_batch,
                "key": cell.key,
                "request": cell.request,
            }
            for cell in plan.cells
        ],
    }
