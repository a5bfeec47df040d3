"""Any image model of timm, by name."""

from difflib import get_close_matches
from typing import Any

import timm
import torch
from torch import nn

from zoo import Backbone, Network, ZooError


class Timm(Backbone):
    """Any timm model, with its own preprocessing and a linear head."""

    citation = "Wightman, PyTorch Image Models, 2019"
    example = "model: resnet10t"

    model: str
    """A timm name, such as resnet50.a1_in1k or vit_tiny_patch16_224."""

    def build(self, size: int) -> Network:
        return timm_network(self.model, size, pretrained=self.pretrained)


def timm_network(name: str, size: int, *, pretrained: bool) -> Network:
    """A timm model without its classifier."""
    if not timm.is_model(name):
        raise ZooError(f"timm has no model '{name}'. {_nearest(name)}")
    try:
        body = _create(name, size, pretrained=pretrained)
    except Exception as error:  # The hub's errors have no common class.
        reason = str(error).partition("\n")[0]
        if not pretrained:
            raise ZooError(f"timm cannot build '{name}' for {size} px: {reason}") from error
        raise ZooError(
            f"Cannot get the weights of '{name}' from huggingface.co ({reason}). "
            "Go online once, set backbone.pretrained=false, or try the recipe with --smoke."
        ) from error
    try:
        with torch.no_grad():
            width = body.eval()(torch.zeros(1, 3, size, size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise ZooError(f"'{name}' cannot take {size} px images. Raise data.size.") from error
    config: Any = body.pretrained_cfg
    return Network(body, width, tuple(config["mean"]), tuple(config["std"]))


def _create(name: str, size: int, *, pretrained: bool) -> nn.Module:
    try:  # Transformers must be told the size; convolutional networks refuse to be.
        return timm.create_model(name, pretrained=pretrained, num_classes=0, img_size=size)
    except TypeError:
        return timm.create_model(name, pretrained=pretrained, num_classes=0)


def _nearest(name: str) -> str:
    close = get_close_matches(name.lower(), timm.list_models(), n=1)
    return f"Did you mean '{close[0]}'?" if close else "See timm.list_models()."
