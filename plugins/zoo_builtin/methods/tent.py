"""Test-time entropy minimisation."""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from zoo import Batch, Logits, Method, Model, ZooError
from zoo_builtin.parts.norms import affines, use_batch_statistics


class Tent(Method):
    """Minimise prediction entropy over the normalisation layers' scale and shift."""

    citation = "Wang et al., Tent: fully test-time adaptation by entropy minimization, 2021"
    needs = "batch, group or layer normalisation"
    predicts = "before"

    lr: PositiveFloat = 2.5e-4
    """The size of the one step that each batch causes."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """SGD has momentum 0.9."""

    def check(self, model: Model) -> None:
        if not affines(model):
            raise ZooError("it has no normalisation layers. Use resnet18 or cnn5_bn, say.")

    def start(self) -> None:
        use_batch_statistics(self.model)
        trained = [parameter.requires_grad_() for parameter in affines(self.model)]
        self.steps = (
            torch.optim.SGD(trained, self.lr, momentum=0.9)
            if self.optimizer == "sgd"
            else torch.optim.Adam(trained, self.lr)
        )

    def predict(self, batch: Batch) -> Logits:
        logits = self.model(batch.images)
        self.steps.zero_grad()
        torch.stack([entropy(scores).mean() for scores in logits.values()]).sum().backward()
        self.steps.step()
        return {head: scores.detach() for head, scores in logits.items()}


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each row's softmax."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
