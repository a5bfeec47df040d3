"""Change the class of a model's layers in place, so that their weights, names and hooks stay."""

from typing import TypeVar

from torch import nn

from zoo.models.fast_layers.convolution import FastConv2d, WeightCache
from zoo.models.fast_layers.pooling import PoolFirst, ends_with_relu_and_pooling

M = TypeVar("M", bound=nn.Module)


def use_fast_layers(model: M) -> M:
    """Give the model's layers their faster classes."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.kernel_size == (3, 3) and layer.weight.is_cpu:
            layer.__class__ = FastConv2d
            vars(layer)["weight_cache"] = WeightCache({})  # Made now, for its copies to share.
        elif type(layer) is nn.Sequential and ends_with_relu_and_pooling(layer):
            layer.__class__ = PoolFirst
    return model


def use_plain_layers(model: M) -> M:
    """Undo `use_fast_layers`."""
    for layer in model.modules():
        if type(layer) in (FastConv2d, PoolFirst):
            vars(layer).pop("weight_cache", None)
            layer.__class__ = type(layer).__bases__[0]
    return model
