"""torchvision's classifiers."""

import hashlib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from torch import nn

from zoo import LoadedModel, Loader, ModelRequest, Task, ZooError
from zoo_builtin.loaders.hub import first_line
from zoo_builtin.loaders.imagenet import aliases_of

PREFIX = "torchvision/"
INCEPTIONS = ("googlenet", "inception_v3")
"""They have auxiliary classifiers, and with published weights normalise their input again."""


class TorchvisionLoader(Loader):
    """A torchvision classifier, such as torchvision/efficientnet_b0."""

    example_name = "torchvision/shufflenet_v2_x0_5"

    def recognises(self, name: str) -> bool:
        return name.lower().startswith(PREFIX)

    def load(self, request: ModelRequest) -> LoadedModel:
        name, _, tag = request.name.lower().removeprefix(PREFIX).partition(".")
        weights = _published_weights(name, tag.upper() or "DEFAULT")
        downloaded = request.checkpoint_file and _weights_in(request.checkpoint_file, name)
        weights, is_published = (
            downloaded or weights,
            bool(downloaded or not request.checkpoint_keys),
        )
        transform = weights.transforms()
        own_size = transform.crop_size[0]
        shape = request.shape or (own_size, own_size)
        architecture: dict[str, Any] = {"name": name}
        if name in INCEPTIONS:
            has_auxiliary = is_published or any("aux" in k.lower() for k in request.checkpoint_keys)
            architecture |= {"aux_logits": has_auxiliary, "transform_input": is_published}
            if not is_published:
                Task.note(
                    f"If this {name} was fine-tuned from torchvision's weights, it has "
                    "transform_input set. Then give --mean 0.5 0.5 0.5 --std 0.5 0.5 0.5."
                )
        module = self.build(architecture, shape)
        if request.pretrained:
            module.load_state_dict(_download(name, weights, module))
        classes = weights.meta["categories"]
        published: dict[str, Any] = {}
        if is_published or tag:  # A tag names a training, and so the classes of as many outputs.
            published |= {"classes": classes, "aliases": aliases_of(classes)}
        if is_published:
            published |= {"crop": own_size / transform.resize_size[0], "crop_mode": "center"}
        return LoadedModel(
            module=module,
            architecture=architecture,
            shape=shape,
            mean=transform.mean,
            std=transform.std,
            interpolation=transform.interpolation.value,
            **published,
        )

    def build(self, architecture: dict[str, Any], shape: tuple[int, int]) -> nn.Module:
        from torchvision.models import get_model

        name, options = architecture["name"], dict[str, object]()
        _published_weights(name, "DEFAULT")  # Refuses all but classifiers.
        if name in INCEPTIONS:
            options = {key: bool(architecture[key]) for key in ("aux_logits", "transform_input")}
            options["init_weights"] = False
        elif name.startswith("vit_"):
            options["image_size"] = max(shape)
        elif name.startswith("maxvit_"):
            options["input_size"] = shape
        try:
            return get_model(name, weights=None, **options)
        except (AssertionError, ValueError) as error:
            raise ZooError(f"{name} cannot take {max(shape)} px images: {error}") from error


def published_name(model: str, file: Path | None) -> str:
    """The full name of the weights that a MODEL and its file stand for. Empty for unknown ones."""
    name, _, tag = model.lower().removeprefix(PREFIX).partition(".")
    found = _weights_in(file, name) if file else _published_weights(name, tag.upper() or "DEFAULT")
    return f"{PREFIX}{name}.{found.name.lower()}" if found else ""


def _weights_in(file: Path, name: str) -> Any:
    """The published weights of which this is a download. Their address ends in their checksum."""
    from torchvision.models import get_model_weights

    with file.open("rb") as content:
        checksum = hashlib.file_digest(content, "sha256").hexdigest()
    ends = {Path(one.url).stem.rpartition("-")[2]: one for one in get_model_weights(name)}
    return next((one for end, one in ends.items() if checksum.startswith(end)), None)


def _published_weights(name: str, tag: str) -> Any:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        close = get_close_matches(name, known, n=1)
        advice = f"Did you mean '{PREFIX}{close[0]}'?" if close else "See its list_models()."
        raise ZooError(f"torchvision has no classifier '{name}'. {advice}")
    choices = models.get_model_weights(name).__members__
    if tag not in choices:
        raise ZooError(f"{name} has no weights '{tag}'. Choose from: {', '.join(choices)}.")
    return choices[tag]


def _download(name: str, weights: Any, module: Any) -> dict[str, Any]:
    """The published state dict. Only torchvision's builders know the keys of its older files."""
    from torchvision.models import get_model
    from torchvision.models.vision_transformer import interpolate_embeddings

    options = {"aux_logits": True} if name in INCEPTIONS else {}
    try:
        state = get_model(name, weights=weights, **options).state_dict()
    except (OSError, RuntimeError) as error:
        raise ZooError(
            f"Cannot get torchvision's weights of {name} ({first_line(error)}). "
            "Go online once, or give your own with --weights."
        ) from error
    if name.startswith("vit_"):
        return interpolate_embeddings(module.image_size, module.patch_size, state)
    return state
