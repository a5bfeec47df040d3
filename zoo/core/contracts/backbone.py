"""A backbone turns images into features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from zoo.core.contracts.component import Component
from zoo.core.contracts.network import Network

if TYPE_CHECKING:
    from torch import Tensor, nn

    from zoo.core.contracts.model import Model


@dataclass(frozen=True)
class ModelCode:
    """The code that a person gave to a run, with `--model`."""

    name: str
    """As in `/home/me/net.py:build`."""
    version: str
    """Changes with that file, and with those beside it that it imports."""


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

    def with_code(self, code: ModelCode) -> Backbone | None:
        """This backbone on the network that the code makes, if it can take one."""
        return None

    def native_state(self, model: Model) -> dict[str, Tensor]:
        """What `--native` writes: by default the body's weights, and the head as `head_name`."""
        head = model.heads["class"].state_dict(prefix=f"{self.head_name}.")
        return {**model.body.state_dict(), **head}

    def for_smoke(self) -> Self:
        return replace(self, pretrained=False)
