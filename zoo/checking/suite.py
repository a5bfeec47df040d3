"""Gather a component's checks."""

from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass, fields
from functools import partial
from typing import Any
from unittest import SkipTest

import torch

from zoo import registry
from zoo.checking import backbones, datasets, methods, shifts
from zoo.contracts.backbone import Backbone
from zoo.contracts.component import Component
from zoo.contracts.dataset import Dataset
from zoo.contracts.method import Method
from zoo.contracts.shift import Holdout, Shift
from zoo.errors import ZooError, suggestion
from zoo.jobs.preparation import parse_component

SUITES: dict[type[Component], list[Callable[[Any], None]]] = {
    Method: methods.CHECKS,
    Shift: shifts.SHIFT_CHECKS,
    Holdout: shifts.HOLDOUT_CHECKS,
    Backbone: backbones.CHECKS,
    Dataset: datasets.CHECKS,
}


@dataclass(frozen=True)
class Check:
    """Call it. It raises `AssertionError` if it fails, and `unittest.SkipTest` if it cannot run."""

    name: str
    _run: Callable[[], None]

    def __call__(self) -> None:
        with torch.random.fork_rng():
            self._run()

    def __str__(self) -> str:
        return self.name


def checks(name: str, options: str = "") -> list[Check]:
    """The checks of an installed component. `options` are YAML: `lr: 0.1, flip: false`.

    @pytest.mark.parametrize("check", zoo.checks("my_method"), ids=str)
    def test_conforms(check):
        check()
    """
    found = registry.matching(name)
    if not found:
        known = (entry.name for entry in registry.entries())
        raise ZooError(f"No installed component is called '{name}'. {suggestion(name, known)}")
    return [check for e in found for check in _of(registry.find(e.kind, name), options)]


def _of(entry: registry.Entry, options: str) -> Iterator[Check]:
    try:
        kind = entry.load()
    except ZooError as error:
        yield Check("imports", partial(_raise, AssertionError(error)))
        return
    contract = next((contract for contract in SUITES if issubclass(kind, contract)), None)
    if contract is None or not issubclass(kind, Component):
        yield Check("imports", partial(_raise, AssertionError(f"It is no {entry.kind} of zoo's.")))
        return
    options = options or kind.example
    needed = [f.name for f in fields(kind) if f.default is f.default_factory is MISSING]
    if needed and not options:
        yield Check("builds", partial(_raise, SkipTest(f"Give the option '{needed[0]}'.")))
        return
    component = parse_component(contract, f'{{use: "{entry.qualified}", {options}}}', "the options")
    for check in SUITES[contract]:
        yield Check(check.__name__, partial(check, component))


def _raise(error: Exception) -> None:
    raise error
