"""Make a method and a user's model ready for each other."""

from copy import deepcopy
from pathlib import Path

import torch

from zoo.core.contracts.method import Method
from zoo.core.contracts.model import Model
from zoo.core.contracts.training import Training
from zoo.core.device import find_device, move_to
from zoo.core.document import Mistakes, parse
from zoo.core.errors import ZooError
from zoo.core.options import C, build
from zoo.data.activations import Activations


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
    if source is None and method.needs_source:
        raise ZooError(
            "This method needs `source` (--source), the folder that the model was trained on."
        )
    try:
        method.check(deepcopy(model))
    except ZooError as error:
        raise ZooError(f"The method cannot adapt this model: {error}") from error


@torch.inference_mode(False)
def frozen_copy(model: Model, device: str | None) -> Activations:
    """A float32 copy of the model on the device. Statistics and steps need that precision."""
    return Activations(
        move_to(deepcopy(model).float(), find_device(device)).eval().requires_grad_(False)
    )
