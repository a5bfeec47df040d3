"""timm's models: by name, from the hub or from a folder."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from torch import nn

from zoo import LoadedModel, Loader, ModelRequest, ZooError
from zoo_builtin.loaders.hub import config_of, first_line, location

NOT_ARCHITECTURE = ("pretrained", "checkpoint_path", "cache_dir", "img_size", "device")
"""Arguments of `create_model` that a file may not give: most would make it read other files."""


class TimmLoader(Loader):
    """A timm model, such as resnet50.a1_in1k or timm/resnet50.a1_in1k."""

    citation = "Wightman, PyTorch Image Models, 2019"
    example_name = "test_resnet"

    def recognises(self, name: str) -> bool:
        if config := config_of(name):
            return "architecture" in config and "model_type" not in config
        return "/" not in name and _is_timm_name(name)

    def close_names(self, name: str) -> Sequence[str]:
        import timm

        return get_close_matches(name.lower(), timm.list_models(), n=1)

    def load(self, request: ModelRequest) -> LoadedModel:
        name, config = request.name, config_of(request.name)
        source = "local-dir:" if Path(location(name)).is_dir() else "hf-hub:"
        module: Any = create_model(
            source + location(name) if config else name,
            request.shape,
            pretrained=request.pretrained,
        )
        has_classifier, published = module.num_classes > 0, module.pretrained_cfg
        if not has_classifier:  # A placeholder, which shows where the classifier goes.
            module.reset_classifier(2)
        # How a user's own weights were trained is not known, and so they get no crop.
        is_published = not request.checkpoint_keys
        resizing = {
            "crop": published.get("crop_pct"),
            "crop_mode": published.get("crop_mode", "center"),
            "interpolation": published.get("interpolation", "bicubic"),
        }
        return LoadedModel(
            module=module,
            architecture={
                "name": config.get("architecture", name),
                "arguments": config.get("model_args") or {},
            },
            has_classifier=has_classifier,
            classes=_class_names(module) if is_published else None,
            shape=tuple(published["input_size"][1:]),
            mean=published["mean"],
            std=published["std"],
            nested_layers=False,
            **resizing if is_published else {},
        )

    def build(self, architecture: dict[str, Any], shape: tuple[int, int]) -> nn.Module:
        if not _is_timm_name(name := architecture["name"]):
            raise ZooError(f"This version of timm has no model '{name}'. Upgrade timm.")
        given = architecture["arguments"].items()
        arguments = {key: value for key, value in given if not key.startswith(NOT_ARCHITECTURE)}
        return create_model(name, shape, pretrained=False, **arguments | {"num_classes": 2})


def create_model(
    name: str, shape: tuple[int, int] | None, *, pretrained: bool, **arguments: Any
) -> nn.Module:
    """A timm model for images of this shape, to which timm resamples its position embeddings."""
    import timm

    size = shape[0] if shape and shape[0] == shape[1] else shape
    try:
        try:  # Transformers must be told the size; convolutional networks refuse to be.
            return timm.create_model(name, pretrained=pretrained, img_size=size, **arguments)
        except TypeError:
            return timm.create_model(name, pretrained=pretrained, **arguments)
    except Exception as error:  # The hub's errors have no common class.
        if not pretrained:
            at_size = f" for {size} px" if size else ""
            raise ZooError(f"timm cannot build '{name}'{at_size}: {first_line(error)}") from error
        raise ZooError(
            f"Cannot get the weights of '{name}' from huggingface.co ({first_line(error)}). Go "
            "online once or, in a recipe, set backbone.pretrained=false or try it with --smoke."
        ) from error


def _is_timm_name(name: str) -> bool:
    import timm

    return timm.is_model(name)


def _class_names(module: Any) -> list[str] | None:
    """An ImageNet class is named as in `n01440764 tench`, and a folder may give either part."""
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    if names := module.pretrained_cfg.get("label_names"):
        return list(names.values() if isinstance(names, dict) else names)
    if subset := infer_imagenet_subset(module):
        info = ImageNetInfo(subset)
        return [
            f"{n} {info.label_name_to_description(n).partition(',')[0]}" for n in info.label_names()
        ]
    return None
