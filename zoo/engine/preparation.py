"""Make a method and a user's model ready for each other."""

from copy import deepcopy
from pathlib import Path

import torch

from zoo.core.contracts.method import Method
from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.training import Training
from zoo.core.device import find_device, move_to
from zoo.core.document import Mistakes, parse
from zoo.core.errors import ZooError
from zoo.core.options import C, build
from zoo.data.activations import Activations
from zoo.engine.calibration import can_calibrate
from zoo.models.reference import current_reference


def parse_component(contract: type[C], component: str | C, where: str) -> C:
    """A component by name, or as a recipe would write it: `{use: tent, lr: 1e-3}`."""
    if not isinstance(component, str):
        return component
    mistakes = Mistakes()
    built = build(contract, parse(component, lambda line: where, Path.cwd(), mistakes), mistakes)
    mistakes.raise_any()
    assert built is not None
    return built


def refuse_unfit(method: Method, model: Model, source: object) -> None:
    """Raise unless the method can work on this finished model, with this source or none."""
    if len(phases := method.training(usual := Training())) > 1 or phases[0] is not usual:
        raise ZooError("This method trains a source model of its own. Run it in a recipe.")
    if method.needs_source:
        refuse_uncalibrated(method, model, has_source=source is not None)
    try:
        method.check(deepcopy(model))
    except ZooError as error:
        raise ZooError(f"The method cannot adapt this model: {error}") from error


def refuse_uncalibrated(component: Method | Monitor, model: Model, *, has_source: bool) -> None:
    """Raise unless the model's reference, or a source, has what the component reads."""
    if can_calibrate(model, component, has_source=has_source):
        return
    what = "This method" if isinstance(component, Method) else "This"
    if can_calibrate(model, component, has_source=True):
        raise ZooError(
            f"{what} needs `source` (--source), the folder that the model was trained on."
        )
    raise ZooError(
        f"{what} needs the adapted model's reference, which is missing or no longer fits it. "
        "Open the model as it was saved, or run `zoo adapt` again on the original."
    )


@torch.inference_mode(False)
def frozen_copy(model: Model, device: str | None) -> Activations:
    """A float32 copy of the model on the device. Statistics and steps need that precision."""
    frozen = move_to(deepcopy(model).float(), find_device(device)).eval().requires_grad_(False)
    frozen.reference = current_reference(model)
    return Activations(frozen)
