"""What a method reads from a finished model and its source data, cached beside the model."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor

from zoo.contracts.method import Method, Source
from zoo.contracts.model import Model
from zoo.files import locked
from zoo.identity import digest, identity, seed_from
from zoo.progress import note
from zoo.runner.tensors import read_tensors, write_tensors


def calibrated(
    method: Method, model: Model, source: Callable[[], Source], folder: Path, seed: int = 0
) -> dict[str, Tensor]:
    """The method's calibration, on the model's device."""
    path = folder / f"calibration-{digest(identity(method))}.safetensors"
    with locked(folder, "reading this model's source data"):
        stored = read_tensors(path)
        if stored is None:
            note(f"Reading the source data for {type(method).__name__}")
            torch.manual_seed(seed_from(seed, "calibrate"))
            write_tensors(path, method.calibrate(deepcopy(model), source()))
            stored = read_tensors(path) or {}
    return {name: tensor.to(model.device) for name, tensor in stored.items()}
