"""transformers' image classifiers, feature extractors and zero-shot models."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from zoo import LoadedModel, Loader, Model, ModelRequest, Task, ZooError
from zoo_builtin.loaders import transformers_processors as processors
from zoo_builtin.loaders import zero_shot
from zoo_builtin.loaders.hub import config_of, first_line, source_of
from zoo_builtin.loaders.imagenet import aliases_of

NAMES_CODE = ("_", "auto_map", "attn_implementation", "experts_implementation", "quantization")
"""The beginnings of the keys by which a configuration could have code fetched or imported."""
INSTALL = "pip install 'shiftzoo[transformers]'"
LABEL_KEYS = ("id2label", "label2id")


class TransformersLoader(Loader):
    """A transformers model, such as microsoft/resnet-50, or a save_pretrained folder."""

    citation = "Wolf et al., Transformers: state-of-the-art natural language processing, 2020"
    example_name = str(Path(__file__).parent / "examples" / "vit")

    def recognises(self, name: str) -> bool:
        return "model_type" in config_of(name)

    def load(self, request: ModelRequest) -> LoadedModel:
        with _quietly(request.name):
            config = _config(config_of(request.name))
            is_classifier = any("ImageClassification" in a for a in config.architectures or ())
            if config.model_type in zero_shot.MODEL_TYPES and not is_classifier:
                loaded = _load_zero_shot(request, config)
            else:
                loaded = _load_vision_model(request, config, is_classifier=is_classifier)
            vision = getattr(config, "vision_config", config)
            own_size, channels = (
                getattr(vision, "image_size", None),
                getattr(vision, "num_channels", 3),
            )
            if own_size:
                loaded = replace(loaded, shape=_sides(own_size))
            return processors.with_preprocessing(loaded, request.name, channels)

    def build(self, architecture: dict[str, Any], shape: tuple[int, int]) -> nn.Module:
        with _quietly("This model"):
            config = _config(architecture["config"])
            if architecture.get("zero_shot"):
                module = zero_shot.ZeroShot.untrained(config)
                module.least_side = int(architecture.get("least_side", 0))
                return module
            return _auto_class(config).from_config(config, trust_remote_code=False)

    def write_folder(
        self, folder: Path, state: dict[str, Tensor], architecture: dict[str, Any], model: Model
    ) -> None:
        with _quietly("This model"):
            config = _config(architecture["config"])
            # A model with one logit names only the class that a positive logit stands for.
            outputs = len(list(state.values())[-1]) if config.num_labels == 1 else 0
            config.id2label = dict(enumerate(model.classes["class"][-outputs:]))
            config.label2id = {name: place for place, name in config.id2label.items()}
            module = _auto_class(config).from_config(config, trust_remote_code=False)
            module.load_state_dict(state)
            _resample_positions(module, model.shape)
            module.save_pretrained(folder)
            processors.save(folder, architecture.get("processor"), model)


def _load_vision_model(request: ModelRequest, config: Any, *, is_classifier: bool) -> LoadedModel:
    """A feature extractor gets its library's classifier, untrained, and with it its pooling."""
    auto = _auto_class(config)
    if request.pretrained:
        module, missing = _from_pretrained(auto, request.name, config)
        if is_classifier and missing:
            raise ZooError(f"The weights of {request.name} lack '{min(missing)}'.")
        if untrained := [key for key in missing if "classifier" not in key]:
            Task.note(f"The weights of {request.name} lack '{min(untrained)}', so it is untrained.")
    else:
        module = auto.from_config(config, trust_remote_code=False)
    names = [str(config.id2label[place]) for place in range(config.num_labels)]
    # The library resamples position embeddings only from a square grid.
    is_square = len(set(_sides(getattr(config, "image_size", 0)))) == 1
    resamples = is_square and _resamples_on_request(module)
    return LoadedModel(
        module=module,
        architecture={"config": _as_json(config)},
        arguments={"interpolate_pos_encoding": True} if resamples else {},
        has_classifier=is_classifier and bool(names),
        classes=names,
        aliases=aliases_of(names),
        native_form="folder" if "Classification" in type(module).__name__ else None,
    )


def _load_zero_shot(request: ModelRequest, config: Any) -> LoadedModel:
    from transformers import AutoModel, AutoTokenizer

    names = request.classes if request.pretrained else None
    if request.checkpoint_keys:
        raise ZooError("A zero-shot model takes no --weights. Give its save_pretrained folder.")
    if request.pretrained:
        prompts = zero_shot.prompts(names, request.template) if names else []
        whole, missing = _from_pretrained(AutoModel, request.name, config)
        if missing:
            raise ZooError(f"The weights of {request.name} lack '{min(missing)}'.")
        module = zero_shot.ZeroShot.of(whole)
        if prompts:
            tokenizer = AutoTokenizer.from_pretrained(
                **source_of(request.name), trust_remote_code=False
            )
            module.classifier = zero_shot.text_classifier(whole, tokenizer, prompts)
    else:
        module = zero_shot.ZeroShot.untrained(config)
    module.least_side = side = config.vision_config.image_size
    if request.pretrained and request.shape and min(request.shape) < side:
        Task.note(f"{request.name} needs {side} px, so smaller images are enlarged to that.")
    return LoadedModel(
        module=module,
        architecture={"config": _as_json(config), "zero_shot": True, "least_side": side},
        has_classifier=bool(names),
        classes=names,
        is_zero_shot=True,
        native_form=None,
    )


def _from_pretrained(auto: Any, name: str, config: Any) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that its files lacked."""
    module, report = auto.from_pretrained(
        **source_of(name),
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
        use_kernels=False,
    )
    return module, [key for key in report["missing_keys"] if "num_batches_tracked" not in key]


def _config(given: dict[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING

    if given["model_type"] not in CONFIG_MAPPING:
        raise ZooError(
            f"This version of transformers has no model of the type '{given['model_type']}', and "
            "zoo runs no code from a model's files. Upgrade it, or load the model in net.py:build."
        )
    return CONFIG_MAPPING[given["model_type"]].from_dict(_without_code(given))


def _without_code(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: item if key in LABEL_KEYS else _without_code(item)
        for key, item in value.items()
        if not key.startswith(NAMES_CODE)
    }


def _as_json(config: Any) -> dict[str, Any]:
    return _without_code(json.loads(config.to_json_string(use_diff=False))) | {"dtype": "float32"}


def _auto_class(config: Any) -> Any:
    import transformers

    if type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        return transformers.AutoModelForImageClassification
    base = transformers.MODEL_MAPPING.get(type(config), None)
    if getattr(base, "main_input_name", None) != "pixel_values":
        raise ZooError(
            f"A model of the type '{config.model_type}' is no image classifier, feature extractor, "
            "CLIP or SigLIP."
        )
    return transformers.AutoModel


def _sides(size: Any) -> tuple[int, int]:
    """The height and width, which a configuration gives as one number if they are equal."""
    return (size[0], size[-1]) if isinstance(size, list | tuple) else (size, size)


def _resamples_on_request(module: nn.Module) -> bool:
    return "interpolate_pos_encoding" in inspect.signature(module.forward).parameters


@torch.no_grad()
def _resample_positions(module: Any, shape: tuple[int, int]) -> None:
    """Store the position embeddings that zoo interpolated, as a pipeline would not do so."""
    is_square = shape[0] == shape[1]
    if _sides(getattr(module.config, "image_size", 0)) == shape:
        return
    if not (is_square or _resamples_on_request(module)):  # It resamples by itself, from a square.
        return
    for part in module.modules():
        own = getattr(part, "position_embeddings", None)
        if isinstance(own, nn.Parameter) and hasattr(part, "interpolate_pos_encoding"):
            positions = part.interpolate_pos_encoding(own[:, :1], *shape)
            part.position_embeddings = nn.Parameter(positions.contiguous())
            module.config.image_size = shape[0] if is_square else list(shape)


@contextmanager
def _quietly(name: str) -> Iterator[None]:
    """Without transformers' reports and bars, and with its errors as zoo's."""
    if not find_spec("transformers"):
        raise ZooError(f"{name} needs an extra: {INSTALL}")
    from transformers.utils import logging

    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except ZooError:
        raise
    except ImportError as error:
        raise ZooError(
            f"{name} needs more than is installed. Try: {INSTALL}\n{first_line(error)}"
        ) from error
    except Exception as error:  # Its errors, and the hub's, have no common class.
        if isinstance(error, OSError) and error.errno:  # Such as a full disk.
            raise
        raise ZooError(f"{name} failed in transformers: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
