"""What a component reads from a finished model and its source data, cached beside the model."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import fields
from functools import cached_property
from pathlib import Path

from torch import Tensor

from zoo.contracts.method import Method, Source
from zoo.contracts.model import Model
from zoo.contracts.monitor import Monitor
from zoo.data.tensor_files import read_tensors, write_tensors
from zoo.device import seeded
from zoo.engine.steps import implements
from zoo.files import locked
from zoo.identity import code_version, digest, identity, seed_from
from zoo.progress import note


class Calibrations:
    """Calibrates methods and monitors on one model, each once."""

    def __init__(
        self, model: Model, locate: Callable[[], tuple[Source, Path]], seed: int = 0
    ) -> None:
        """`locate` gives the source data and the model's cache folder. It runs only if needed."""
        self._model, self._locate, self._seed = model, locate, seed
        self._loaded: dict[str, dict[str, Tensor]] = {}

    @cached_property
    def _located(self) -> tuple[Source, Path]:
        return self._locate()

    def of(self, component: Method | Monitor) -> dict[str, Tensor]:
        """The result of its `calibrate`, on the model's device."""
        if not implements(component, "calibrate"):
            return {}
        key = _key(component)
        if key not in self._loaded:
            stored = self._read_or_compute(component, f"calibration-{key}.safetensors")
            self._loaded[key] = {name: t.to(self._model.device) for name, t in stored.items()}
        return self._loaded[key]

    def _read_or_compute(self, component: Method | Monitor, file: str) -> dict[str, Tensor]:
        source, folder = self._located
        with locked(folder, "reading this model's source data"):
            if (stored := read_tensors(folder / file)) is not None:
                return stored
            note(f"Reading the source data for {type(component).__name__}")
            with seeded(seed_from(self._seed, "calibrate"), self._model.device):
                write_tensors(folder / file, component.calibrate(deepcopy(self._model), source))
            return read_tensors(folder / file) or {}


def _key(component: Method | Monitor) -> str:
    """A hash of its code and of the options that its calibration depends on.

    `calibration_options` is not inherited, as a subclass may read options that its base does not.
    """
    kind: type = type(component)
    names = vars(kind).get("calibration_options")
    if names is None:
        names = [field.name for field in fields(component)]
    options = {name: identity(getattr(component, name)) for name in names}
    return digest(kind.__qualname__, code_version(kind), options)
