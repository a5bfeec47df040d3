"""What a component knows of a model's normal data: from its reference, or from its source."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from pathlib import Path

from torch import Tensor

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.method import Method, Source
from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Monitor
from zoo.core.device import seeded
from zoo.core.files import locked
from zoo.core.identity import code_version, digest, identity, seed_from
from zoo.core.progress import note
from zoo.data.body_digest import body_digest
from zoo.data.tensor_files import read_tensors, weights_digest, write_tensors
from zoo.engine.steps import implements, part_name, plugin_name


@dataclass(frozen=True)
class Calibrations:
    """Gives methods and monitors their calibration: the model's own, or else one on its source."""

    model: Model
    locate: Callable[[], tuple[Source, Path | None]] | None = None
    """Gives the source data, and a folder to cache calibrations in. It runs only if needed."""
    seed: int = 0

    def of(self, component: Method | Monitor) -> dict[str, Tensor]:
        """On the model's device. It is empty if there is nothing to read it from."""
        if part := stored_part(self.model, component):
            return {name: tensor.to(self.model.device) for name, tensor in part.items()}
        return self.from_source(component) if self.has(component) else {}

    def has(self, component: Method | Monitor) -> bool:
        """Whether there is something to read it from."""
        return can_calibrate(self.model, component, has_source=self.locate is not None)

    def from_source(self, component: Method | Monitor) -> dict[str, Tensor]:
        """The result of its `calibrate`, whatever the model's reference holds."""
        if not (self.locate and implements(component, "calibrate")):
            return {}
        source, folder = self.locate()
        if not len(source.train):  # Planning has refused all that cannot do without.
            return {}
        if folder is None:
            return self._calibrate(component, source)
        # What a model computes, and so what is read from it, varies with device and precision.
        key = digest(_key(component), self.model.device.type, self.model.backbone.precision)
        path = folder / f"calibration-{key}.safetensors"
        with locked(folder, "reading this model's source data"):
            if (stored := read_tensors(path)) is None:
                note(f"Reading the source data for {plugin_name(component)}")
                write_tensors(path, self._calibrate(component, source))
                stored = read_tensors(path) or {}
        return {name: tensor.to(self.model.device) for name, tensor in stored.items()}

    def _calibrate(self, component: Method | Monitor, source: Source) -> dict[str, Tensor]:
        with seeded(seed_from(self.seed, "calibrate"), self.model.device):
            return component.calibrate(deepcopy(self.model), source)


def stored_part(model: Model, component: Method | Monitor) -> Mapping[str, Tensor] | None:
    """The component's part of the model's reference, if that has it."""
    name = part_name(component)
    return model.reference.parts.get(name) if model.reference and name else None


def can_calibrate(model: Model, component: Method | Monitor, *, has_source: bool) -> bool:
    """A source cannot stand in for a part that should describe an adapted model's target.

    Measured against the source, that target would pass for shifted, and be corrected twice.
    """
    is_adapted = model.reference is not None and model.reference.written_by == "adapt"
    may_read_source = has_source and not (is_adapted and part_name(component))
    return may_read_source or stored_part(model, component) is not None


def model_key(model: Model, images: Batch) -> str:
    """For the cache. Equal weights may run in other code, so the answer for an image counts too."""
    answer = model(images[:1].images)["class"].round(decimals=3).tolist()
    return digest(weights_digest(model), body_digest(model), answer, model.classes)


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
