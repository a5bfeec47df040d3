"""What a component reads from a finished model and its source data, cached beside the model."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, fields
from pathlib import Path

from torch import Tensor

from zoo.core import registry
from zoo.core.contracts.method import Method, Source
from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Monitor
from zoo.core.device import seeded
from zoo.core.files import locked
from zoo.core.identity import code_version, digest, identity, seed_from
from zoo.core.progress import note
from zoo.data.tensor_files import read_tensors, write_tensors
from zoo.engine.steps import implements


@dataclass(frozen=True)
class Calibrations:
    """Calibrates methods and monitors on one model."""

    model: Model
    locate: Callable[[], tuple[Source, Path]]
    """Gives the source data and the model's folder in the cache. It runs only if needed."""
    seed: int = 0

    def of(self, component: Method | Monitor) -> dict[str, Tensor]:
        """The result of its `calibrate`, on the model's device."""
        if not implements(component, "calibrate"):
            return {}
        source, folder = self.locate()
        if not len(source.train):  # Planning has refused all that cannot do without.
            return {}
        # What a model computes, and so what is read from it, varies with device and precision.
        key = digest(_key(component), self.model.device.type, self.model.backbone.precision)
        path = folder / f"calibration-{key}.safetensors"
        with locked(folder, "reading this model's source data"):
            if (stored := read_tensors(path)) is None:
                note(f"Reading the source data for {_name(component)}")
                with seeded(seed_from(self.seed, "calibrate"), self.model.device):
                    write_tensors(path, component.calibrate(deepcopy(self.model), source))
                stored = read_tensors(path) or {}
        return {name: tensor.to(self.model.device) for name, tensor in stored.items()}


def _name(component: Method | Monitor) -> str:
    """What a recipe calls it or, for a class that is no plugin, its nearest base that is."""
    names = {(entry.point.module, entry.point.attr): entry.name for entry in registry.entries()}
    homes = [(kind.__module__, kind.__qualname__) for kind in type(component).__mro__]
    return next((names[home] for home in homes if home in names), "your own component")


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
