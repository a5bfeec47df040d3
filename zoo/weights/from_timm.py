"""A timm model with its classifier: published, or with a user's weights."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

from zoo import registry
from zoo.contracts.model import Model
from zoo.errors import ZooError, suggestion
from zoo.weights.checkpoint import read_weights
from zoo.weights.module import named, take_classifier

BACKBONE = f"{registry.DISTRIBUTION}:timm"
HUB = "hf-hub:"


def from_timm(
    name: str, weights: Path | None, size: int | None, classes: Sequence[str] | None
) -> Model:
    """The model, whose logits are checked against timm's own."""
    hub = name.replace("hf_hub:", HUB).removeprefix(HUB)
    if "/" not in hub and not timm.is_model(name):
        close = suggestion(name, timm.list_models())
        raise ZooError(f"'{name}' is no file and no timm model. {close * close.startswith('Did')}")
    whole = _create(HUB + hub if "/" in hub else name, size, pretrained=weights is None)
    config = whole.pretrained_cfg
    if weights is not None:
        _load(whole, weights, name)
    elif classes is None:
        classes = _published_names(whole)
    size = size or config["input_size"][-1]

    backbone = registry.find("backbone", BACKBONE).load()
    architecture = backbone(model=config["architecture"], pretrained=False)
    model = Model(architecture, size, {"class": named(whole.num_classes, classes)}).eval()
    model.mean.copy_(torch.tensor(config["mean"]).view(-1, 1, 1))
    model.std.copy_(torch.tensor(config["std"]).view(-1, 1, 1))
    model.crop = config.get("crop_pct") if weights is None else None
    state = whole.state_dict()
    try:
        model.body.load_state_dict({n: state[n] for n in model.body.state_dict()})
        take_classifier(model, whole.get_classifier())
        with torch.no_grad():
            images = torch.rand(1, 3, size, size)
            expected = whole.eval()((images - model.mean) / model.std)
            torch.testing.assert_close(model(images)["class"], expected, atol=1e-2, rtol=1e-2)
    except (KeyError, AttributeError, RuntimeError, AssertionError) as error:
        raise ZooError(
            f"'{name}' is not a standard body with one linear classifier. "
            "In Python, zoo.load takes it as a module."
        ) from error
    return model


def _create(name: str, size: int | None, *, pretrained: bool) -> Any:
    try:
        try:  # Transformers must be told the size; convolutional networks refuse to be.
            return timm.create_model(name, pretrained=pretrained, img_size=size)
        except TypeError:
            return timm.create_model(name, pretrained=pretrained)
    except KeyError as error:  # Its config.json names no timm architecture.
        raise ZooError(
            f"'{name.removeprefix(HUB)}' is on the hub, but not in timm's format. Use timm's "
            "copy of it, or in Python give zoo.load a module that returns its logits."
        ) from error
    except Exception as error:  # The hub's errors have no common class.
        reason = str(error).partition("\n")[0]
        raise ZooError(
            f"'{name}' is no file, and huggingface.co did not give it: {reason}"
        ) from error


def _load(whole: Any, path: Path, name: str) -> None:
    found = read_weights(path, list(whole.state_dict()), name)
    classifier = next(n for n, part in whole.named_modules() if part is whole.get_classifier())
    whole.reset_classifier(len(found[f"{classifier}.weight"]))
    whole.num_classes = len(found[f"{classifier}.weight"])
    try:
        whole.load_state_dict(found)
    except RuntimeError as error:
        detail = " ".join(str(error).splitlines()[1].split())
        advice = " If it was trained at another size, give --size." * ("pos_embed" in detail)
        raise ZooError(f"{path} does not fit {name}. {detail:.300}{advice}") from error


def _published_names(whole: Any) -> list[str] | None:
    """An ImageNet class is named as in `n01440764 tench`, and a folder may give either part."""
    if names := whole.pretrained_cfg.get("label_names"):
        repeated = Counter(names)
        return [n if repeated[n] == 1 else f"{n} {place}" for place, n in enumerate(names)]
    if subset := infer_imagenet_subset(whole):
        info = ImageNetInfo(subset)
        return [
            f"{n} {info.label_name_to_description(n).partition(',')[0]}" for n in info.label_names()
        ]
    return None
