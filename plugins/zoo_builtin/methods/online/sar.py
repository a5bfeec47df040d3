"""Sharpness-aware and reliable entropy minimisation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import log
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from zoo import Logits, Model, OnlineMethod, descend, masked_mean, may_hold
from zoo_builtin.methods.online.averages import load_averages, update_average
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
        self.running = {head: self.model.mean.new_zeros(()) for head in self.model.classes}

    def adapt(self, images: Tensor) -> Logits:
        logits = self.forward(images, keep=True)
        limits = {head: self.margin * log(scores.shape[1]) for head, scores in logits.items()}
        reliable = {head: entropy(logits[head]) < limits[head] for head in logits}
        if not may_hold(_any(reliable)):
            return logits
        first = [masked_mean(entropy(logits[head]), reliable[head]) for head in logits]
        with self._uphill(torch.autograd.grad(first, self.trained, materialize_grads=True)):
            entropies = {head: entropy(scores) for head, scores in self.forward(images).items()}
            kept = {head: reliable[head] & (entropies[head] < limits[head]) for head in logits}
            losses = {head: masked_mean(entropies[head], kept[head]) for head in logits}
            if may_hold(_any(kept)):
                torch.autograd.backward(list(losses.values()))
        descend(self.steps, when=_any(kept))
        self._recover(losses, kept)
        return logits

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"running": self.running}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        load_averages(self.running, state["running"])

    @contextmanager
    def _uphill(self, gradients: Sequence[Tensor]) -> Iterator[None]:
        """Sharpness-aware: in this block, the parameters are theta + radius * g / |g|."""
        live = [parameter.detach() for parameter in self.trained]
        unperturbed = torch._foreach_mul(live, 1)  # Copies.
        length = parameters_to_vector(gradients).norm() + 1e-12
        shifts = torch._foreach_div(torch._foreach_mul(list(gradients), self.radius), length)
        torch._foreach_add_(live, shifts)
        yield
        torch._foreach_copy_(live, unperturbed)

    def _recover(self, losses: dict[str, Tensor], kept: dict[str, Tensor]) -> None:
        """Update the moving average of the loss, and reset the model if it shows a collapse."""
        is_low = {}
        for head, average in self.running.items():
            update_average(average, losses[head], when=kept[head].any())
            limit = self.collapse * log(len(self.model.classes[head]), 1000)
            is_low[head] = kept[head].any() & (average < limit)
        self.restore(when=(has_collapsed := _any(is_low)))
        for average in self.running.values():
            average.masked_fill_(has_collapsed, 0)


def _any(masks: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(masks.values())).any()
