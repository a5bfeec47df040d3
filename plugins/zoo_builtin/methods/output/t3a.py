"""Test-time template adjustment."""

from copy import deepcopy
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from zoo import Batch, Logits, Method, Model
from zoo_builtin.methods.centring import centred_rows
from zoo_builtin.methods.output.supports import Supports
from zoo_builtin.nn.heads import classifier, penultimate, require_linear_heads
from zoo_builtin.nn.losses import entropy


class T3a(Method):
    """Classify by prototypes of the most certain features that each class has had."""

    citation = (
        "Iwasawa and Matsuo, Test-time classifier adjustment module "
        "for model-agnostic domain generalization, 2021"
    )
    trains_on_target = False
    needs = "heads that end in a linear layer"
    predicts = "after"
    frozen_backbone = True

    supports: PositiveInt | None = 100
    """The features that each class keeps; `null` for all."""

    def check(self, model: Model) -> None:
        require_linear_heads(model)

    def start(self) -> None:
        self.kept: dict[str, Supports] = {}
        for name, head in self.model.heads.items():
            rows = centred_rows(classifier(head))
            self.kept[name] = Supports(torch.zeros_like(rows), self.supports)
            self._add(name, rows)

    def predict(self, batch: Batch) -> Logits:
        logits = {}
        for name, head in self.model.heads.items():
            self._add(name, features := penultimate(head, batch.features))
            logits[name] = features @ self._prototypes(name).T
        return logits

    def _add(self, name: str, features: Tensor) -> None:
        scores = classifier(self.model.heads[name])(features)
        self.kept[name].add(normalize(features), scores.argmax(1), entropy(scores))

    def _prototypes(self, name: str) -> Tensor:
        return normalize(self.kept[name].sums)

    def state_dict(self) -> dict[str, Any]:
        return {
            "kept": {name: supports.listed() for name, supports in self.kept.items()},
            "sums": {name: supports.sums for name, supports in self.kept.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, listed in state["kept"].items():
            self.kept[name] = Supports(torch.zeros_like(self.kept[name].sums), self.supports)
            self.kept[name].add(*listed)
        for name, sums in state.get("sums", {}).items():  # They differ by rounding.
            self.kept[name].sums.copy_(sums)

    def export(self) -> Model:
        model = deepcopy(self.model)
        for name, head in model.heads.items():
            classifier(head).weight.copy_(self._prototypes(name))
            if classifier(head).bias is not None:
                classifier(head).bias.zero_()
        return model
