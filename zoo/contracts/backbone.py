"""A backbone turns images into features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from zoo.contracts.component import Component

if TYPE_CHECKING:
    from torch import Tensor, nn

    from zoo.contracts.model import Model


@dataclass(frozen=True)
class Network:
    """A feature extractor with the preprocessing that its weights expect."""

    body: nn.Module
    """From normalised (N, 3, H, W) images to (N, width) features.

    Its children are its layers. Its stages, whose outputs zoo caches while they are frozen, are
    the children of an `nn.Sequential`, and in any other module the entries of its lists of blocks.
    """
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels_last: bool | None = None
    """Whether it works in that memory format, which is quicker. None has zoo try it."""
    nested_layers: bool = False
    """Look for the layers inside wrappers too, as in `vit.encoder.layers.0`."""
    without_gradients: frozenset[str] = frozenset()
    """The names of the body's parameters that no gradient reaches."""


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

    def trained_head(self, model: Model, head: str) -> tuple[Model, str] | None:
        """A trained model, and its head, whose outputs this head of the new model starts from.

        zoo finds which of those outputs is which class of the data.
        """
        return None

    def native_state(self, model: Model) -> dict[str, Tensor]:
        """What `--native` writes: by default the body's weights, and the head as `head_name`."""
        head = model.heads["class"].state_dict(prefix=f"{self.head_name}.")
        return {**model.body.state_dict(), **head}

    def for_smoke(self) -> Self:
        return replace(self, pretrained=False)
