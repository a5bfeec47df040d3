"""Sharpness-aware and reliable entropy minimisation."""

from math import log
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from zoo import Logits, Model, OnlineMethod
from zoo_builtin.methods.online.lower_layers import lower_affines
from zoo_builtin.nn.losses import entropy


class Sar(OnlineMethod):
    """Seek flat minima of the reliable images' entropy, and reset on collapse."""

    citation = "Niu et al., Towards stable test-time adaptation in dynamic wild world, 2023"

    margin: PositiveFloat = 0.4
    """A reliable image has an entropy below this share of ln K, for K classes."""
    radius: PositiveFloat = 0.05
    """The gradient is taken this far uphill."""
    collapse: NonNegativeFloat = 0.2
    """Reset when the running loss falls below this. It is for 1,000 classes, and scales as ln K."""

    def parameters(self, model: Model) -> list[nn.Parameter]:
        return lower_affines(model)

    def start(self) -> None:
        super().start()
        self.running: dict[str, float] = {}

    def adapt(self, images: Tensor) -> Logits:
        logits = self.forward(images, keep=True)
        limits = {head: self.margin * log(scores.shape[1]) for head, scores in logits.items()}
        reliable = {head: entropy(logits[head]) < limits[head] for head in logits}
        first = [
            entropy(logits[head])[kept].mean() for head, kept in reliable.items() if kept.any()
        ]
        if not first:
            return logits
        gradients = torch.autograd.grad(first, self.trained, materialize_grads=True)
        # Sharpness-aware: step with the gradient at theta + radius * g / |g|.
        length = parameters_to_vector(gradients).norm() + 1e-12
        unperturbed = [parameter.data for parameter in self.trained]
        for parameter, gradient in zip(self.trained, gradients, strict=True):
            parameter.data = parameter.data + self.radius * gradient / length

        losses = {}
        for head, scores in self.forward(images).items():
            kept = reliable[head] & (entropy(scores) < limits[head])
            if kept.any():
                losses[head] = entropy(scores)[kept].mean()
        torch.autograd.backward(list(losses.values()))
        for parameter, value in zip(self.trained, unperturbed, strict=True):
            parameter.data = value
        self.steps.step()
        self.steps.zero_grad()
        self._recover({head: loss.item() for head, loss in losses.items()})
        return logits

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"running": self.running}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.running = state["running"]

    def _recover(self, losses: dict[str, float]) -> None:
        """Update the moving average of the loss, and reset the model if it shows a collapse."""
        for head, loss in losses.items():
            self.running[head] = 0.9 * self.running.get(head, loss) + 0.1 * loss
        classes = self.model.classes
        if any(e < self.collapse * log(len(classes[h]), 1000) for h, e in self.running.items()):
            self.restore()
            self.running.clear()
