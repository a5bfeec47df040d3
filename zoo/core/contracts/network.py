"""What a model is made from."""

from __future__ import annotations

from dataclasses import Field, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

if TYPE_CHECKING:
    from torch import Tensor, nn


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


class Builder(Protocol):
    """A `Backbone`, as the model that it builds sees it."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    head_name: ClassVar[str]
    precision: Literal["auto", "float32", "bfloat16"]

    def build(self, size: int) -> Network: ...
    def head(self, width: int, outputs: int) -> nn.Module: ...
    def finish(self, model: Any) -> None: ...
    def native_state(self, model: Any) -> dict[str, Tensor]: ...
