"""A finished classifier, in a recipe."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from torch import nn

from zoo import Backbone, Model, Network, ZooError, load
from zoo_builtin.backbones.timm_model import Timm, timm_network


class Trained(Backbone):
    """A model that is already trained, heads and all. Use it with `train: {epochs: 0}`."""

    example = "model: resnet18.a1_in1k"

    file: Path | None = None
    """A model that zoo saved or, with `model`, your own weights."""
    model: str | None = None
    """A timm or hub name."""

    def __post_init__(self) -> None:
        if self.file is None and self.model is None:
            raise ZooError("Give a `file`, a timm `model`, or both.")

    def for_smoke(self) -> Self:
        return replace(self, file=None, model="test_resnet", pretrained=False)

    def build(self, size: int) -> Network:
        self.size = size
        if not (self.pretrained or self.file or "/" in str(self.model)):
            return timm_network(str(self.model), size, pretrained=False)
        own = self._loaded
        if own.size != size:
            raise ZooError(f"{self.file} takes {own.size} px images. Set data.size={own.size}.")
        mean, std = (tuple(values.flatten().tolist()) for values in (own.mean, own.std))
        return Network(deepcopy(own.body), own.width, mean, std)

    def head(self, width: int, outputs: int) -> nn.Module:
        return self._architecture.head(width, outputs)

    def finish(self, model: Model) -> None:
        model.backbone = replace(self._architecture, precision=self.precision)
        model.head_name = model.backbone.head_name
        if not self.pretrained:
            return
        own = self._loaded
        for name, wanted in model.classes.items():
            if name not in own.classes:
                raise ZooError(f"The trained model has no head '{name}', which the data has.")
            rows = own.outputs_for(wanted, name)
            if self.model and self.file and len(wanted) == len(own.classes[name]):
                rows = list(range(len(wanted)))  # Such weights name no classes.
            if None in rows:
                raise ZooError(f"The trained model has no {name} '{wanted[rows.index(None)]}'.")
            state = own.heads[name].state_dict()
            for last in list(state)[-2:]:
                state[last] = state[last][rows]
            model.heads[name].load_state_dict(state)

    @property
    def _architecture(self) -> Backbone:
        is_plain = self.model and "/" not in self.model
        return Timm(model=str(self.model)) if is_plain else self._loaded.backbone

    @cached_property
    def _loaded(self) -> Model:
        if self.model is None:
            return load(str(self.file))
        return load(self.model, weights=self.file, size=self.size)
