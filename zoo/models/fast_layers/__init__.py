"""Faster CPU layers for zoo's private copies of a model. A model that a user gets has none."""

from zoo.models.fast_layers.replace import use_fast_layers, use_plain_layers

__all__ = ["use_fast_layers", "use_plain_layers"]
