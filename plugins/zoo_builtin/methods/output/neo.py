"""Test-time adaptation by re-centring the features."""

from copy import deepcopy
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from zoo import Batch, Logits, Method, Model, Source
from zoo_builtin.nn.heads import bias_of, classifier, penultimate, require_linear_heads

SOURCE_IMAGES = 2000


class Neo(Method):
    """Subtract the target's mean feature before the classifier, and add the source's."""

    citation = "NEO: no-optimization test-time adaptation through latent re-centering, 2025"
    trains_on_target = False
    needs = "heads that end in a linear layer"
    predicts = "after"
    frozen_backbone = True
    calibration_options = ()

    rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """Of a moving average: 0.1 in the continual form. By default all images count alike."""
    source_mean: bool = True
    """Add it back if there is a source. The paper takes it to be zero."""

    @property
    def needs_source(self) -> bool:
        return False

    def check(self, model: Model) -> None:
        require_linear_heads(model)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        features = source.train.batch[:SOURCE_IMAGES].features
        return {name: penultimate(head, features).mean(0) for name, head in model.heads.items()}

    def start(self) -> None:
        self.images = 0
        self.means: dict[str, Tensor] = {}

    def predict(self, batch: Batch) -> Logits:
        self.images += len(batch)
        share, logits = self.rate or len(batch) / self.images, {}
        for name, head in self.model.heads.items():
            x = penultimate(head, batch.features)
            self.means[name] = self.means.get(name, x.mean(0)).lerp(x.mean(0), share)
            logits[name] = classifier(head)(x - self._offset(name))
        return logits

    def _offset(self, head: str) -> Tensor:
        return self.means[head] - (self.calibration.get(head, 0) if self.source_mean else 0)

    @torch.no_grad()
    def export(self) -> Model:
        model = deepcopy(self.model)
        for name in self.means:
            layer = classifier(model.heads[name])
            bias_of(layer).sub_(layer.weight @ self._offset(name))
        return model

    def state_dict(self) -> dict[str, Any]:
        return {"images": self.images, "means": self.means}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.images, self.means = state["images"], state["means"]
