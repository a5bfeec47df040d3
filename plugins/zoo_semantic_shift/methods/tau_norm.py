"""Even out the classifier's row norms, which grow with a class's frequency."""

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from zoo import Batch, Logits, Method, Model, Source
from zoo_builtin.methods.centring import centred_rows
from zoo_builtin.nn.heads import classifier, require_linear_heads

CANDIDATES = [step / 10 for step in range(21)]


class TauNorm(Method):
    """Divide each classifier row by a power of its norm, and drop the bias."""

    citation = (
        "Kang et al., Decoupling representation and classifier for long-tailed recognition, 2020"
    )
    trains_on_target = False
    needs = "heads that end in a linear layer"
    frozen_backbone = True
    causal = True

    tau: NonNegativeFloat | None = None
    """The power. By default each head takes the best of 0, 0.1, ... 2 on validation data."""

    @property
    def needs_source(self) -> bool:
        return self.tau is None

    def check(self, model: Model) -> None:
        require_linear_heads(model)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        if self.tau is not None:
            return {name: torch.tensor(self.tau) for name in model.heads}
        features, best = source.validation.batch.features, {}
        for name, head in model.heads.items():
            trained = centred_rows(classifier(head))
            hits = []
            for tau in CANDIDATES:
                _normalise(classifier(head), trained, tau)
                hits.append(int((head(features).argmax(1) == source.validation.labels[name]).sum()))
            best[name] = torch.tensor(CANDIDATES[np.argmax(hits)])
        return best

    def start(self) -> None:
        for name, head in self.model.heads.items():
            tau = self.calibration[name] if self.calibration else self.tau or 0
            _normalise(classifier(head), centred_rows(classifier(head)), tau)

    def predict(self, batch: Batch) -> Logits:
        return self.model.classify(batch.features)

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"tau/{name}": tau.cpu().numpy() for name, tau in self.calibration.items()}

    def export(self) -> Model:
        return self.model


def _normalise(layer: nn.Linear, weight: Tensor, tau: float | Tensor) -> None:
    layer.weight.copy_(weight / weight.norm(dim=1, keepdim=True).clamp_min(1e-12) ** tau)
    if layer.bias is not None:
        layer.bias.zero_()
