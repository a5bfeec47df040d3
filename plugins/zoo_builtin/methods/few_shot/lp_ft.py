"""Linear probing, then fine-tuning."""

from copy import deepcopy

import torch
from pydantic import PositiveFloat

from zoo import Batch, Logits, Model, Target
from zoo_builtin.methods.few_shot.base import FewShot
from zoo_builtin.methods.few_shot.finetune import fit_layers, train_layers


class LpFt(FewShot):
    """Fit the heads on frozen features, then fine-tune everything from there."""

    citation = (
        "Kumar et al., Fine-tuning can distort pretrained features "
        "and underperform out-of-distribution, 2022"
    )

    lr: PositiveFloat | None = None
    """The heads' rate. By default 0.1."""
    finetune_lr: PositiveFloat = 1e-3
    """The rate of the second phase."""

    def fit(self, target: Target) -> None:
        self.fitted = deepcopy(fit_layers(self, (self.model.head_name,), target).model)
        train_layers(self, self.fitted, ("all",), self.finetune_lr, target)

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        return self.fitted(batch.images)

    def export(self) -> Model:
        return self.fitted
