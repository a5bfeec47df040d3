"""Surgical fine-tuning by relative gradient norms."""

from itertools import count, islice
from math import ceil

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from zoo import Batch, Labelled, Logits, Model, Target, affines
from zoo_builtin.methods.centring import centre_heads
from zoo_builtin.methods.few_shot.base import FewShot, loss_of

PROBE_BATCHES = 5
"""The gradients' norms are measured on this many batches, at the start of each epoch."""


class AutoRgn(FewShot):
    """Fine-tune each tensor at a rate that follows its gradient's size relative to its own."""

    citation = "Lee et al., Surgical fine-tuning improves adaptation to distribution shifts, 2023"

    lr: PositiveFloat | None = 1e-3
    """Adam's rate for the tensor with the largest relative gradient."""
    epochs: PositiveInt = 20
    """The most passes over the support set."""
    batch_size: PositiveInt = 64
    """The most support images a step."""

    def fit(self, target: Target) -> None:
        assert target.support is not None
        centre_heads(self.model)  # A tensor's rate depends on its size.
        support, norms = target.support, set(affines(self.model))
        trained = [p.requires_grad_() for p in self.model.parameters() if p not in norms]
        optimizer = torch.optim.Adam([{"params": p} for p in trained], weight_decay=1e-4)
        steps, per_epoch = count(), ceil(len(support) / self.batch_size)

        def step(images: Tensor, labels: dict[str, Tensor]) -> Tensor:
            if next(steps) % per_epoch == 0:
                optimizer.state.clear()
                shares = self._relative_gradient_norms(support, trained)
                for group, share in zip(optimizer.param_groups, shares, strict=True):
                    group["lr"] = share * (self.lr or 1e-3)
            loss = loss_of(self.model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        self.run_epochs(self.model, target, 0, trained, step)

    def _relative_gradient_norms(self, support: Labelled, trained: list[Tensor]) -> list[float]:
        """Each tensor's |gradient| / |tensor|, over the largest of these."""
        sizes = torch.stack([parameter.detach().norm() for parameter in trained])
        total = torch.zeros_like(sizes)
        for part in islice(support.split(self.batch_size), PROBE_BATCHES):
            loss = loss_of(self.model(part.batch.images), part.labels)
            gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
            total += torch.stack([gradient.norm() for gradient in gradients])
        relative = (total / sizes).where(sizes > 0, 0)
        return (relative / relative.max().clamp_min(1e-30)).tolist()

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        return self.model(batch.images)

    def export(self) -> Model:
        return self.model
