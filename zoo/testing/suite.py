"""Gather a component's checks."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from functools import partial
from typing import Any
from unittest import SkipTest

import torch

from zoo.core import registry
from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.component import Component
from zoo.core.contracts.dataset import Dataset
from zoo.core.contracts.loader import Loader
from zoo.core.contracts.method import Method
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.shift import Holdout, Shift
from zoo.core.device import seeded
from zoo.core.errors import ZooError, suggestion
from zoo.engine.preparation import parse_component
from zoo.testing import backbones, datasets, loaders, methods, monitors, shifts

SUITES: dict[type[Component], list[Callable[[Any], None]]] = {
    Method: methods.CHECKS,
    Monitor: monitors.CHECKS,
    Shift: shifts.SHIFT_CHECKS,
    Holdout: shifts.HOLDOUT_CHECKS,
    Backbone: backbones.CHECKS,
    Dataset: datasets.CHECKS,
    Loader: loaders.CHECKS,
}


@dataclass(frozen=True)
class Check:
    """Call it. It raises `AssertionError` if it fails, and `unittest.SkipTest` if it cannot run."""

    name: str
    _run: Callable[[], None]

    def __call__(self) -> None:
        with seeded(0, torch.device("cpu")):
            self._run()

    def __str__(self) -> str:
        return self.name


def checks(name: str, options: str = "") -> list[Check]:
    """The checks of an installed component. `options` are YAML: `lr: 0.1, flip: false`.

    @pytest.mark.parametrize("check", zoo.checks("my_method"), ids=str)
    def test_conforms(check):
        check()
    """
    return [check for entry in entries_called(name) for check in checks_of(entry, options)]


def entries_called(name: str) -> list[registry.Entry]:
    """The component of this name in each kind that has one."""
    found = registry.matching(name)
    if not found:
        known = (entry.name for entry in registry.entries())
        raise ZooError(f"No installed component is called '{name}'. {suggestion(name, known)}")
    return [registry.find(entry.kind, name) for entry in found]


def checks_of(entry: registry.Entry, options: str = "") -> list[Check]:
    """Its contract's checks or, if it cannot be built, one that says why."""
    try:
        contract, component = build(entry, options)
    except (AssertionError, SkipTest) as error:
        name = "builds" if isinstance(error, SkipTest) else "imports"
        return [Check(name, partial(_raise, error))]
    return [Check(check.__name__, partial(check, component)) for check in SUITES[contract]]


def build(entry: registry.Entry, options: str) -> tuple[type[Component], Component]:
    """Its contract, and an instance. Raises `SkipTest` if it lacks an option that it needs."""
    try:
        kind = entry.load()
    except ZooError as error:
        raise AssertionError(error) from error
    contract = next((contract for contract in SUITES if issubclass(kind, contract)), None)
    if contract is None or not issubclass(kind, Component):
        raise AssertionError(f"It is no {entry.kind} of zoo's.")
    options = options or kind.example
    needed = [f.name for f in fields(kind) if f.default is f.default_factory is MISSING]
    if needed and not options:
        raise SkipTest(f"Give the option '{needed[0]}'.")
    text = f'{{use: "{entry.qualified}", {options}}}'
    return contract, parse_component(contract, text, "the options")


def _raise(error: Exception) -> None:
    raise error
