"""The backbone of a model that came from a loader or from a user's module."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.loader import LoadedModel
from zoo.core.contracts.model import Model
from zoo.core.contracts.network import Network
from zoo.core.errors import ZooError
from zoo.models.foreign.body import Anatomy, make_body
from zoo.models.foreign.examine import examine
from zoo.models.foreign.trial import make_reliable


@dataclass(frozen=True, kw_only=True)
class Origin:
    """How to build a network again, and to give its weights back. Model files store it."""

    anatomy: Anatomy
    loader: str | None = None
    architecture: dict[str, Any] | None = None
    """None for a user's own code, which must be given again."""
    nested_layers: bool = False
    native_form: Literal["state dict", "folder"] | None = "state dict"
    last_linear: str | None = None
    """The path of the layer that makes the logits."""
    classifier_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each of that layer's tensors, by its key within the layer."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The user's keys, where they differ from the architecture's."""
    classes: list[str] | None = None
    """The names of the network's own outputs, before any was left out or added."""


class External(Backbone):
    """A record of where a model came from. It builds that model once, and then holds no weights."""

    origin: Origin
    network: Network | None = None

    def build(self, size: int) -> Network:
        if self.network is None:
            raise ZooError("This backbone only describes a loaded model. Load that again.")
        return self.network

    def finish(self, model: Model) -> None:
        model.backbone = replace(self, network=None)


def assemble(body: nn.Module, origin: Origin, size: int, classes: Mapping[str, list[str]]) -> Model:
    """A model of this body, with untrained heads and no normalisation yet."""
    network = Network(
        body,
        origin.anatomy.width,
        (0, 0, 0),
        (1, 1, 1),
        nested_layers=origin.nested_layers,
        without_gradients=make_reliable(body, size),
    )
    # Not bfloat16 on a GPU either: a user's model gives the logits that it gives without zoo.
    return Model(External(origin=origin, network=network, precision="float32"), size, classes)


def from_loaded(
    loaded: LoadedModel,
    shape: tuple[int, int],
    *,
    loader: str | None,
    renamed: dict[str, str],
    class_count: int | None,
) -> Model:
    """A model with the network's own logits, whose outputs are named by their numbers."""
    given = Anatomy(
        channels="bgr" if loaded.is_bgr else "rgb",
        shape=None if shape[0] == shape[1] else shape,
        arguments=dict(loaded.arguments),
    )
    found = examine(loaded.module, max(shape), given, class_count)
    last = loaded.module.get_submodule(found.last_linear).state_dict() if found.last_linear else {}
    origin = Origin(
        anatomy=found.anatomy,
        loader=loader if loaded.architecture is not None else None,
        architecture=loaded.architecture,
        nested_layers=loaded.nested_layers or found.anatomy.is_wrapped,
        native_form=loaded.native_form,
        last_linear=found.last_linear,
        classifier_shapes={key: tuple(tensor.shape) for key, tensor in last.items()},
        renamed=renamed,
    )
    head = {"weight": found.weight, "bias": found.bias}
    if len(found.weight) == 1:  # softmax(0, z) = (1 - sigmoid(z), sigmoid(z)).
        head = {key: _after_zeros(tensor) for key, tensor in head.items()}
    names = [str(place) for place in range(len(head["weight"]))]
    model = assemble(make_body(loaded.module, found.anatomy), origin, max(shape), {"class": names})
    model.heads["class"].load_state_dict(head)
    model.shape = shape
    return model


def update_origin(model: Model, **changes: Any) -> None:
    """Change the record of a model from elsewhere. Other models have none."""
    if isinstance(model.backbone, External):
        model.backbone = replace(model.backbone, origin=replace(model.backbone.origin, **changes))


def _after_zeros(row: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(row), row])
