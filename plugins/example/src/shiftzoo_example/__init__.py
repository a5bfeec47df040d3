"""Pseudo-labelling at test time."""

import torch
from pydantic import PositiveFloat
from torch import nn

from zoo import Batch, Logits, Method, Model, ZooError


class PseudoLabel(Method):
    """Train batch normalisation on the model's own confident answers."""

    citation = "Lee, Pseudo-label, 2013"
    needs = "batch normalisation"
    predicts = "before"

    lr: PositiveFloat = 1e-3
    """Adam's rate."""
    confidence: float = 0.7
    """An answer counts above this probability."""

    def check(self, model: Model) -> None:
        if not any(isinstance(part, nn.BatchNorm2d) for part in model.modules()):
            raise ZooError("it has no batch normalisation.")

    def start(self) -> None:
        norms = nn.ModuleList(m for m in self.model.modules() if isinstance(m, nn.BatchNorm2d))
        self.norms = norms.requires_grad_()
        self.optimizer = torch.optim.Adam(norms.parameters(), self.lr)

    def predict(self, batch: Batch) -> Logits:
        self.norms.train(len(batch) > 1)  # A lone image gets the running statistics.
        logits = self.model(batch.images)
        confidences = [scores.softmax(1).amax(1) for scores in logits.values()]
        self.optimizer.zero_grad()
        # Cross-entropy against the model's own answer is -log p, where p is its confidence.
        losses = [(-p.log() * (p > self.confidence)).mean() for p in confidences]
        torch.autograd.backward(losses)
        self.optimizer.step()
        return {head: scores.detach() for head, scores in logits.items()}

    def export(self) -> Model:
        return self.model.eval()
