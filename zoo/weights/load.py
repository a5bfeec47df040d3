"""One door for every kind of model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from zoo.contracts.model import Model
from zoo.errors import ZooError
from zoo.weights.file import read
from zoo.weights.module import from_module, named

FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar", ".onnx")


def load(
    model: str | Path | nn.Module,
    *,
    weights: str | Path | None = None,
    classes: Sequence[str] | None = None,
    size: int | None = None,
    crop: float | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Model:
    """A model on the CPU, which takes images in [0, 1].

    `model` is one of:

    - a file that zoo saved;
    - a timm or hub name, with its published weights or else your `weights`;
    - a torch module from normalised images to logits, which is copied. Give its `size`, `mean`
      and `std`, or as `weights` the file that zoo saved from it.

    The other arguments replace the model's own class names and preprocessing.
    """
    weights = None if weights is None else Path(weights).expanduser()
    if not (8 <= (size or 8) <= 1024 and 0.1 <= (crop or 1) <= 1):
        raise ZooError("The size lies between 8 and 1024, and the crop between 0.1 and 1.")
    if isinstance(model, nn.Module) and weights is not None:
        loaded = read(weights, model)
    elif isinstance(model, nn.Module):
        if size is None or mean is None or std is None:
            raise ZooError("Give the size, mean and std of the images that the module expects.")
        loaded = from_module(model, size, classes)
    elif (path := Path(model).expanduser()).is_file():
        loaded = read(path)
        if weights or size not in (None, loaded.size):
            raise ZooError(f"{path} has its own weights and size. Leave out --weights and --size.")
    elif (path.is_dir() and "/" in str(model)) or path.suffix.lower() in FILE_SUFFIXES:
        raise ZooError(f"{path} is no file.")
    else:
        from zoo.weights.from_timm import from_timm

        loaded = from_timm(str(model), weights, size, classes)

    if classes is not None:
        loaded.classes["class"] = named(len(loaded.classes["class"]), classes)
    loaded.crop = crop or loaded.crop
    for own, given in ((loaded.mean, mean), (loaded.std, std)):
        if given is not None:
            if len(given) != 3 or not all(0 <= value <= 1 for value in given):
                raise ZooError("A mean or std has three numbers, for images in [0, 1].")
            own.copy_(torch.tensor(given).view(3, 1, 1))
    if not loaded.std.all():
        raise ZooError("A std cannot be 0.")
    return loaded.eval().requires_grad_(False)
