"""Open any kind of MODEL."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from zoo.core.contracts.loader import LoadedModel, ModelRequest
from zoo.core.contracts.model import Model
from zoo.core.contracts.resize import stated_ranges
from zoo.core.errors import ZooError
from zoo.core.progress import note
from zoo.models.classes.names import apply_classes, are_placeholders, distinct, has_foreign_head
from zoo.models.classes.stated import stated_classes
from zoo.models.file import is_model_file, needs_module, read
from zoo.models.foreign.body import Wrapper, prepare, private_copy
from zoo.models.foreign.checkpoint import Checkpoint
from zoo.models.foreign.external import External, from_loaded, update_origin
from zoo.models.foreign.fitting import fit_checkpoint
from zoo.models.foreign.loaders import loader_of
from zoo.models.reference import current_reference

FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar", ".onnx")
SMALLEST_SIZE = 8
LARGEST_SIZE = 1024
USUAL_SHAPE = (224, 224)
USUAL_MEAN = (0.485, 0.456, 0.406)
USUAL_STD = (0.229, 0.224, 0.225)
"""ImageNet's, which are assumed of a network that says nothing of its own."""


def load(
    model: str | Path | nn.Module,
    *,
    weights: str | Path | None = None,
    classes: Sequence[str] | None = None,
    size: int | tuple[int, int] | None = None,
    crop: float | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    template: str | None = None,
    weights_key: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    name_outputs: Callable[[Model], Model] | None = None,
) -> Model:
    """A model on the CPU, which takes images in [0, 1].

    `model` is one of:

    - a file that zoo saved;
    - a name that a loader knows, such as `resnet50.a1_in1k`, `microsoft/resnet-50`,
      `torchvision/efficientnet_b0` or `net.py:build`, with its own weights or else your `weights`;
    - a torch module from normalised images to logits, which is copied. Give its `size`, `mean`
      and `std`, or as `weights` the file that zoo saved from it.

    `classes` names all the outputs, or some to keep, or what a zero-shot model is to tell apart
    with the prompt `template`. `weights_key` picks one of a checkpoint's sets of weights. `size`,
    which may be (height, width), and the rest replace the model's own preprocessing. `pixel_range`
    is the values of black and white in images of over 8 bits a channel. `name_outputs` gets the
    model with all its outputs, and may name them before `classes` picks some.
    """
    if crop is not None and not 0.1 <= crop <= 1:
        raise ZooError(f"The crop lies between 0.1 and 1, not at {crop:g}.")
    mean, std = _three_channels(mean), _three_channels(std)
    if std is not None and not all(std):
        raise ZooError("A std cannot be 0.")
    is_saved = weights is not None and is_model_file(Path(weights).expanduser())
    if isinstance(model, nn.Module) and not is_saved and any(v is None for v in (size, mean, std)):
        raise ZooError("Give the size, mean and std of the images that the module expects.")
    request = ModelRequest(name="", shape=_shape(size), classes=classes, template=template)
    opened, loaded = _open(model, request, weights, weights_key, may_run_code=True)
    if template is not None and not (loaded and loaded.is_zero_shot):
        raise ZooError("--template is for zero-shot models, such as CLIP and SigLIP.")
    if not opened.classes and loaded and loaded.is_zero_shot:
        raise ZooError(f"{model} is a zero-shot model. Name its classes, with --classes.")
    if not opened.classes:
        raise ZooError(
            f"{model} is a feature extractor, with no classifier. Fit one to your images: "
            f"zoo train DIR --backbone {model} --frozen --out model.safetensors"
        )
    opened.crop = crop or opened.crop
    if crop and opened.crop_mode.startswith("center"):
        opened.crop_mode = "fit"  # The same crop, but also of images that have the model's size.
    opened.pixel_ranges = stated_ranges(pixel_range) or opened.pixel_ranges
    _set_normalisation(opened, mean, std)
    if "assumed" in (opened.unverified.get("size"), opened.unverified.get("normalisation")):
        note(_assumptions(opened))
    opened = opened.eval().requires_grad_(False)
    if name_outputs:
        opened = name_outputs(opened)
    if classes is not None:
        apply_classes(opened, classes)
    opened.reference = current_reference(opened)
    return opened.requires_grad_(False)


def load_backbone(
    model: str | Path,
    *,
    weights: str | Path | None = None,
    size: int | None = None,
    pretrained: bool = True,
    keep_heads: bool = True,
    classes: Sequence[str] | None = None,
    template: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    may_run_code: bool = False,
) -> Model:
    """A MODEL for a backbone to build on. It has no heads if it is a feature extractor.

    `classes`, `template`, `mean` and `std` are as in `load`. Unless `may_run_code`, names such as
    `net.py:build` are refused, as they must be if they come from a recipe.
    """
    request = ModelRequest(
        name="", pretrained=pretrained, shape=_shape(size), classes=classes, template=template
    )
    opened, _ = _open(
        model, request, weights, None, may_run_code=may_run_code, keep_heads=keep_heads
    )
    _set_normalisation(opened, _three_channels(mean), _three_channels(std))
    opened.reference = None  # What is built on it meets other data.
    if not keep_heads:
        _drop_heads(opened)
    elif classes is not None and opened.classes:
        apply_classes(opened, classes)
    return opened.eval().requires_grad_(False)


def _open(
    model: str | Path | nn.Module,
    request: ModelRequest,
    weights: str | Path | None,
    weights_key: str | None,
    *,
    may_run_code: bool,
    keep_heads: bool = True,
) -> tuple[Model, LoadedModel | None]:
    """The model and, unless zoo saved it, what its loader said of it."""
    weights = None if weights is None else Path(weights).expanduser()
    if weights_key and weights is None:
        raise ZooError("--weights-key picks weights from the file of --weights. Give that too.")
    if not isinstance(model, nn.Module) and _is_file(path := Path(model).expanduser()):
        if weights:
            raise ZooError(f"{path} has its own weights. Leave out --weights.")
        return _of_shape(read(path), request.shape, path), None
    saved = weights if weights and is_model_file(weights) else None
    if saved and not needs_module(saved):
        note(f"{saved} is a whole model of zoo's, so its own architecture is used.")
        return _of_shape(read(saved), request.shape, saved), None

    checkpoint = Checkpoint(weights, weights_key) if weights and not saved else None
    if isinstance(model, nn.Module):
        name, loader_name = "the module", None
        loaded = LoadedModel(module=private_copy(model), nested_layers=False)
    else:
        name = str(model)
        loader_name, loader = loader_of(name)
        if loader.runs_code and not may_run_code:
            raise ZooError(
                f"'{name}' names code, and a recipe runs none. Give it on the command line: "
                f"--model {name}, or as a backbone in a file of --plugin."
            )
        keys = list(checkpoint.tensors) if checkpoint else []
        pretrained = request.pretrained and weights is None
        loaded = loader.load(
            replace(
                request,
                name=name,
                pretrained=pretrained,
                checkpoint_keys=keys,
                checkpoint_file=checkpoint.path if checkpoint else None,
            )
        )
        loaded = replace(loaded, module=prepare(loaded.module))
        if loaded.weights:
            published = Checkpoint(loaded.weights)
            fit_checkpoint(loaded.module, published, name, resized=False, needs_classifier=True)
    if saved:
        return _of_shape(read(saved, loaded.module), request.shape, saved), None

    renamed = {}
    if checkpoint:
        resized = request.shape is not None
        renamed = fit_checkpoint(
            loaded.module, checkpoint, name, resized=resized, needs_classifier=keep_heads
        )
    opened = from_loaded(
        loaded,
        request.shape or loaded.shape or USUAL_SHAPE,
        loader=loader_name,
        renamed=renamed,
        class_count=len(request.classes) if request.classes else None,
    )
    _describe(opened, loaded)
    opened.unverified = {}
    if (checkpoint or not loaded.shape) and opened.shape[0] == opened.shape[1]:
        opened.unverified["size"] = "given" if request.shape else "assumed"
    if checkpoint or not loaded.mean:
        opened.unverified["normalisation"] = "assumed"
    _name(opened, loaded, checkpoint, name, is_overruled=request.classes is not None)
    if not (loaded.has_classifier or checkpoint):
        _drop_heads(opened)
    return opened, loaded


def _is_file(path: Path) -> bool:
    """Whether a MODEL is a file of weights, and not a name or a file of Python for a loader."""
    if path.suffix.lower() in FILE_SUFFIXES and not path.exists():
        raise ZooError(f"{path} is no file.")
    return path.is_file() and path.suffix != ".py"


def _describe(model: Model, loaded: LoadedModel) -> None:
    """Give the model the loader's preprocessing."""
    model.crop, model.crop_mode = loaded.crop, loaded.crop_mode
    model.interpolation = loaded.interpolation
    mean, std = loaded.mean or USUAL_MEAN, loaded.std or USUAL_STD
    if isinstance(model.body, Wrapper) and model.body.anatomy.channels == "grey":
        mean, std = ([sum(values) / len(values)] * 3 for values in (mean, std))
    _set_normalisation(model, mean, std)


def _name(
    model: Model,
    loaded: LoadedModel,
    checkpoint: Checkpoint | None,
    title: str,
    *,
    is_overruled: bool,
) -> None:
    """Name the outputs as the checkpoint does, or else the loader, or else the module itself."""
    outputs, names, aliases = len(model.classes["class"]), None, {}

    def stated(content: object, where: str) -> list[str] | None:
        with suppress(ZooError) if is_overruled else nullcontext():
            return stated_classes(content, outputs, where)
        return None

    if checkpoint:
        names = stated(checkpoint.content, str(checkpoint.path))
    if not names and loaded.classes:
        names, aliases = list(loaded.classes), dict(loaded.aliases)
        if len(names) == 1:  # One logit.
            names = ["0", "1"] if names == ["LABEL_0"] else [f"not {names[0]}", names[0]]
    elif not names and loaded.architecture is None:
        names = stated(loaded.module, title)
    if names and len(names) == outputs:
        own = model.classes["class"] = distinct(names)
        model.aliases = {a: own[to] if isinstance(to, int) else to for a, to in aliases.items()}
    update_origin(model, classes=None if loaded.is_zero_shot else list(model.classes["class"]))
    _mark_if_unnamed(model)


def _mark_if_unnamed(model: Model) -> Model:
    if has_foreign_head(model) and are_placeholders(model.classes["class"]):
        model.unverified["classes"] = "assumed"
    return model


def _drop_heads(model: Model) -> None:
    model.heads.clear()
    model.classes, model.aliases, model.unverified = {}, {}, {}
    update_origin(model, classes=None)


def _shape(size: int | Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(side in range(SMALLEST_SIZE, LARGEST_SIZE + 1) for side in sides):
        raise ZooError(
            f"The size is one number, or a height and a width, between {SMALLEST_SIZE} and "
            f"{LARGEST_SIZE}: not {size}."
        )
    return int(sides[0]), int(sides[1])


def _of_shape(model: Model, shape: tuple[int, int] | None, path: Path) -> Model:
    if shape not in (None, model.shape, (model.size, model.size)):
        raise ZooError(
            f"{path} takes {model.size} px images, and no other size. Leave out --size or, in a "
            f"recipe, set data.size={model.size}."
        )
    return _mark_if_unnamed(model)


def _three_channels(values: Sequence[float] | None) -> list[float] | None:
    if values is None:
        return None
    if len(values) not in (1, 3) or not all(0 <= value <= 1 for value in values):
        raise ZooError("A mean or std has three numbers, or one for grey, for images in [0, 1].")
    return [float(value) for value in values] * (3 // len(values))


def _set_normalisation(
    model: Model, mean: Sequence[float] | None, std: Sequence[float] | None
) -> None:
    for own, given in ((model.mean, mean), (model.std, std)):
        if given is not None:
            own.copy_(torch.tensor(given).view(-1, 1, 1))
            model.unverified["normalisation"] = "given"


def _assumptions(model: Model) -> str:
    height, width = model.shape
    size = f"{height}" if height == width else f"{height}x{width}"
    mean, std = (" ".join(f"{v:g}" for v in t.flatten().tolist()) for t in (model.mean, model.std))
    crop = f" --crop {model.crop:g}" if model.crop else ", with no --crop"
    assert isinstance(model.backbone, External)
    grey = ", in grey" if model.backbone.origin.anatomy.channels == "grey" else ""
    return f"Taking these weights to expect --size {size} --mean {mean} --std {std}{crop}{grey}"
