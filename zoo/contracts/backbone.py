"""A backbone turns images into features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from zoo.contracts.component import Component

if TYPE_CHECKING:
    from torch import nn

    from zoo.contracts.model import Model


@dataclass(frozen=True)
class Network:
    """A feature extractor with the preprocessing that its weights expect."""

    body: nn.Module
    """From normalised (N, 3, H, W) images to (N, width) features.

    The children of an `nn.Sequential` are its layers, and zoo can cache what frozen
    ones put out.
    """
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Backbone(Component, ABC):
    """A network, its preprocessing and its default head."""

    head_name: ClassVar[str] = "head"
    """What recipes call the layer that the heads make up."""

    pretrained: bool = True
    """Start from published weights, not random ones."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the body's arithmetic. `auto` is bfloat16 on GPUs that have it, and else float32."""

    @abstractmethod
    def build(self, size: int) -> Network:
        """The network for square images of this size. Downloads only if `pretrained`."""

    def head(self, width: int, outputs: int) -> nn.Module:
        """A classifier of the features."""
        from torch import nn

        return nn.Linear(width, outputs)

    def finish(self, model: Model) -> None:
        """Change the new model: give its heads trained weights, say."""

    def for_smoke(self) -> Self:
        return replace(self, pretrained=False)
