"""zoo's own model file: safetensors, with the architecture, classes and preprocessing."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from safetensors.torch import save as serialised
from torch import nn

from zoo import registry
from zoo.contracts.backbone import Backbone
from zoo.contracts.dataset import Dataset
from zoo.contracts.model import Model
from zoo.errors import ZooError
from zoo.files import writable, write
from zoo.recipe.options import option_types
from zoo.weights.module import OwnModule

FORMAT = 1
KEY = "zoo"


def save(model: Model, path: str | Path) -> None:
    """Write a model as safetensors, with its class names and preprocessing."""
    if not isinstance(model.neck, nn.Identity):
        raise ZooError("This model has a method's own layers, which a model file cannot hold.")
    record = {"format": FORMAT, "backbone": _described(model.backbone)} | preprocessing(model)
    tensors = {
        name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()
    }
    write(writable(path), serialised(tensors, {KEY: json.dumps(record)}))


def preprocessing(model: Model) -> dict[str, Any]:
    """What another program needs to know to use the weights."""
    return {
        "classes": model.classes,
        "size": model.size,
        "crop": model.crop,
        "mean": model.mean.flatten().tolist(),
        "std": model.std.flatten().tolist(),
    }


def read(path: Path, module: nn.Module | None = None) -> Model:
    """A saved model. One that was made from a user's own module needs such a module again."""
    record = _record(path)
    try:
        if record["format"] > FORMAT:
            raise ZooError(f"{path} has format {record['format']}, from a newer zoo. Upgrade zoo.")
        if record["backbone"] is not None:
            backbone = _rebuilt(record["backbone"]["use"], record["backbone"]["options"])
        elif module is None:
            raise ZooError(
                f"{path} holds the weights of a module written in Python. "
                "Open it there, with zoo.load(module, weights=path)."
            )
        else:
            backbone = OwnModule(module=module)
        size = TypeAdapter(option_types(Dataset)["size"]).validate_python(record["size"])
        model = Model(replace(backbone, pretrained=False), size, record["classes"])
        model.crop = record["crop"]
        model.load_state_dict(load_file(path))
    except (KeyError, TypeError, ValidationError, RuntimeError) as error:
        detail = " ".join(str(error).split())
        raise ZooError(f"{path} does not fit its own architecture: {detail:.300}") from error
    return model.eval().requires_grad_(False)


def _record(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            return dict(json.loads((file.metadata() or {})[KEY]))
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise ZooError(
            f"{path} is not a whole model file of zoo's. If it holds other weights, "
            f"name their timm architecture, as in: resnet18 --weights {path}"
        ) from error


def _described(backbone: Backbone) -> dict[str, Any] | None:
    if isinstance(backbone, OwnModule):
        return None
    kind: type = type(backbone)
    home, hints = (kind.__module__, kind.__qualname__), option_types(kind)
    entry = next((e for e in registry.entries() if (e.point.module, e.point.attr) == home), None)
    if entry is None:
        raise ZooError(f"No entry point names the backbone {kind.__qualname__}, so no file can.")
    options = {
        field.name: TypeAdapter(hints[field.name]).dump_python(
            getattr(backbone, field.name), mode="json"
        )
        for field in fields(backbone)
        if field.name not in ("pretrained", "precision")
    }
    return {"use": entry.qualified, "options": options}


def _rebuilt(use: str, options: dict[str, Any]) -> Backbone:
    kind = registry.find("backbone", use).load()
    hints = option_types(kind)
    return kind(
        **{name: TypeAdapter(hints[name]).validate_python(options[name]) for name in options}
    )
