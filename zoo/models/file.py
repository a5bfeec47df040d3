"""zoo's own model file: safetensors, with the architecture, classes and preprocessing."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, BaseModel, Field, PositiveFloat, PositiveInt, TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from safetensors.torch import save as serialise
from torch import Tensor, nn

from zoo.core import registry
from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.model import Model
from zoo.core.contracts.network import Builder
from zoo.core.contracts.resize import stated_ranges
from zoo.core.errors import ZooError
from zoo.core.files import writable, write
from zoo.core.options import option_types
from zoo.models.file_migration import origin_of_format_1
from zoo.models.foreign.body import make_body, prepare
from zoo.models.foreign.external import External, Origin, assemble
from zoo.models.foreign.fitting import resize_layers
from zoo.models.foreign.loaders import loader_named
from zoo.models.reference import current_reference, facts_of, take_reference, tensors_of

FORMAT = 4
"""Format 2 added `origin`, and the preprocessing beyond size, crop, mean and std. Format 3 added
`pixel_ranges`, and format 4 `reference`."""
KEY = "zoo"

_ORIGIN = TypeAdapter(Origin)
_Range = Annotated[
    tuple[float, float], AfterValidator(lambda given: stated_ranges(given)["integer"])
]


class _Settings(BaseModel):
    """The model's attributes that a file holds. The defaults are those of format 1."""

    size: Annotated[int, Field(ge=8, le=1024)]
    crop: PositiveFloat | None
    crop_mode: Literal["fit", "center", "center_floor", "squash", "border"] = "fit"
    interpolation: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"] = (
        "bicubic"
    )
    shape: tuple[PositiveInt, PositiveInt] | None = None
    aliases: dict[str, str] = {}
    pixel_ranges: dict[Literal["integer", "float"], _Range] = {}


def save(model: Model, path: str | Path) -> None:
    """Write a model as safetensors, with its class names, preprocessing and reference."""
    if not isinstance(model.neck, nn.Identity):
        raise ZooError("This model has a method's own layers, which a model file cannot hold.")
    record = {"format": FORMAT, "aliases": model.aliases} | preprocessing(model)
    if isinstance(model.backbone, External):
        origin = _ORIGIN.dump_python(model.backbone.origin, mode="json")
        record |= {"backbone": None, "origin": origin}
    else:
        record["backbone"] = _describe(model.backbone)
    tensors = dict(model.state_dict())
    if reference := current_reference(model):
        record["reference"] = facts_of(reference)
        tensors |= tensors_of(reference)
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    write(writable(path), serialise(tensors, {KEY: json.dumps(record)}))


def preprocessing(model: Model) -> dict[str, Any]:
    """What another program needs to know to use the weights."""
    return {
        "classes": model.classes,
        "size": model.size,
        "shape": model.shape,
        "crop": model.crop,
        "crop_mode": model.crop_mode,
        "interpolation": model.interpolation,
        "pixel_ranges": model.pixel_ranges,
        "mean": model.mean.flatten().tolist(),
        "std": model.std.flatten().tolist(),
    }


def is_model_file(path: Path) -> bool:
    """Whether zoo saved it."""
    return _record(path) is not None


def needs_module(path: Path) -> bool:
    """Whether zoo saved it from a user's own code, which a file never names."""
    record = _record(path) or {}
    return record.get("backbone") is None and not (record.get("origin") or {}).get("loader")


def read(path: Path, module: nn.Module | None = None) -> Model:
    """A saved model. One that was made from a user's own module takes such a module apart."""
    record = _record(path)
    if record is None:
        raise ZooError(
            f"{path} is not a whole model file of zoo's. If it holds other weights, name their "
            f"architecture, as in: resnet18 --weights {path}, or net.py:build --weights {path}"
        )
    try:
        if record["format"] > FORMAT:
            raise ZooError(f"{path} has format {record['format']}, from a newer zoo. Upgrade zoo.")
        settings, tensors = _Settings.model_validate(record), load_file(path)
        settings.shape = settings.shape or (settings.size, settings.size)
        reference = take_reference(record["reference"], tensors) if "reference" in record else None
        if record["backbone"] is not None:
            backbone = _rebuild(record["backbone"]["use"], record["backbone"]["options"])
            model = Model(replace(backbone, pretrained=False), settings.size, record["classes"])
        elif module is None and needs_module(path):
            raise ZooError(
                f"{path} holds the weights of a module written in Python, and a file never names "
                f"code. Name the function or class that makes it: net.py:build --weights {path}, "
                "or zoo.load(module, weights=path)."
            )
        else:
            model = _external(record, tensors, module)
        _add_biases(model, tensors)
        model.load_state_dict(tensors)
        model.reference = reference
    except (KeyError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        detail = " ".join(str(error).split())
        against = "its own architecture" if module is None else "this module"
        raise ZooError(f"{path} does not fit {against}: {detail:.300}") from error
    for name, value in settings:
        setattr(model, name, value)
    return model.eval().requires_grad_(False)


def _add_biases(model: Model, tensors: dict[str, Tensor]) -> None:
    """Adapting gives a bias to a head that its backbone builds without one."""
    for path, layer in model.heads.named_modules(prefix="heads"):
        if isinstance(layer, nn.Linear) and layer.bias is None and f"{path}.bias" in tensors:
            layer.bias = nn.Parameter(torch.zeros(layer.out_features))


def _record(path: Path) -> dict[str, Any] | None:
    try:
        with safe_open(path, "pt") as file:
            return dict(json.loads((file.metadata() or {})[KEY]))
    except (SafetensorError, OSError, KeyError, ValueError, TypeError):
        return None


def _external(
    record: dict[str, Any], tensors: dict[str, Tensor], module: nn.Module | None
) -> Model:
    if record["format"] == 1:
        assert module is not None
        origin = origin_of_format_1(record, tensors, module)
    else:
        origin = _ORIGIN.validate_python(record["origin"])
    if module is None:
        shape = origin.anatomy.shape or (record["size"], record["size"])
        module = prepare(loader_named(str(origin.loader)).build(origin.architecture or {}, shape))
    body = make_body(module, origin.anatomy)
    state = {n.removeprefix("body."): t for n, t in tensors.items() if n.startswith("body.")}
    resize_layers(body, state)
    body.load_state_dict(state)  # Before the trial passes that making a model involves.
    return assemble(body, origin, record["size"], record["classes"])


def _describe(backbone: Builder) -> dict[str, Any]:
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


def _rebuild(use: str, options: dict[str, Any]) -> Backbone:
    kind = registry.find("backbone", use).load()
    hints = option_types(kind)
    return kind(
        **{name: TypeAdapter(hints[name]).validate_python(options[name]) for name in options}
    )
