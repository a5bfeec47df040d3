"""Test-time template adjustment."""

from copy import deepcopy
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from zoo import Batch, Logits, Method, Model
from zoo_builtin.methods.centring import centred_rows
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
        self.kept: dict[str, list[Tensor]] = {}
        """For each head: unit features, their labels and their entropies."""
        for name, head in self.model.heads.items():
            self.kept[name] = self._supports_of(name, centred_rows(classifier(head)))

    def predict(self, batch: Batch) -> Logits:
        logits = {}
        for name, head in self.model.heads.items():
            features = penultimate(head, batch.features)
            pairs = zip(self.kept[name], self._supports_of(name, features), strict=True)
            self.kept[name] = self._most_certain(*map(torch.cat, pairs))
            logits[name] = features @ self._prototypes(name).T
        return logits

    def _supports_of(self, name: str, features: Tensor) -> list[Tensor]:
        scores = classifier(self.model.heads[name])(features)
        return [normalize(features), scores.argmax(1), entropy(scores)]

    def _most_certain(self, features: Tensor, labels: Tensor, entropies: Tensor) -> list[Tensor]:
        order = entropies.argsort(stable=True)
        ranks = one_hot(labels[order]).cumsum(0).gather(1, labels[order, None])[:, 0]
        chosen = order[ranks <= (self.supports or len(order))]
        return [features[chosen], labels[chosen], entropies[chosen]]

    def _prototypes(self, name: str) -> Tensor:
        features, labels, _ = self.kept[name]
        sums = torch.zeros_like(classifier(self.model.heads[name]).weight)
        if features.is_cuda:  # There `index_add` sums in no fixed order, so runs would differ.
            return normalize(one_hot(labels, len(sums)).to(features).T @ features)
        return normalize(sums.index_add(0, labels, features))

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self.kept}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.kept = state["kept"]

    def export(self) -> Model:
        model = deepcopy(self.model)
        for name, head in model.heads.items():
            classifier(head).weight.copy_(self._prototypes(name))
            if classifier(head).bias is not None:
                classifier(head).bias.zero_()
        return model
