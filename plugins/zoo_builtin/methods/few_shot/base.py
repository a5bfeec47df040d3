"""Fitting to a support set, as in appendix B.2 of *Unit-level surprise in neural networks*."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import ceil, inf
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from zoo import Labelled, Logits, Method, Model, Outcome, Target, require_gradients

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOMENTUM = 0.9

Step = Callable[[Tensor, dict[str, Tensor]], Tensor]
"""Takes one step on a batch, given as the input of a stage, and returns the loss before it."""


def loss_of(logits: Logits, labels: dict[str, Tensor]) -> Tensor:
    """The heads' summed cross-entropy."""
    return torch.stack([nn.functional.cross_entropy(logits[h], labels[h]) for h in labels]).sum()


def distances(source: Model, adapted: Model) -> dict[str, np.ndarray]:
    """For each layer, the mean distance that its units' weights have moved."""
    arrays = {}
    for (name, old), new in zip(source.layers.items(), adapted.layers.values(), strict=True):
        pairs = zip(old.parameters(), new.parameters(), strict=True)
        if moved := [(now - was).flatten(1).norm(dim=1) for was, now in pairs if now.dim() > 1]:
            arrays[f"moved/{name}"] = torch.cat(moved).mean().detach().cpu().numpy()
    return arrays


class FewShot(Method):
    """SGD with momentum and early stopping, without dropout."""

    citation = "Eastwood, Mason and Williams, Unit-level surprise in neural networks, 2021"
    support = "required"

    lr: PositiveFloat | None = None
    """By default 0.1, or 0.01 when all layers are trained."""
    epochs: PositiveInt = 100
    """The most passes over the support set."""
    batch_size: PositiveInt = 256
    """The most support images a step."""
    patience: PositiveInt = 10
    """Stop after this many epochs without progress, and go back to the best."""
    tolerance: NonNegativeFloat = 0.01
    """Progress is a fall of the watched loss by more than this."""
    watch: Literal["support", "validation"] = "support"
    """The loss that stops the fit. Watching target validation data makes an oracle."""
    validation_images: PositiveInt = 2000
    """An oracle reads at most this many."""

    @property
    def oracle(self) -> bool:
        return self.watch == "validation"

    def for_smoke(self) -> Self:
        return replace(self, epochs=2, validation_images=64)

    def check(self, model: Model) -> None:
        require_gradients(model, model.parameters())

    def run_epochs(
        self,
        model: Model,
        target: Target,
        stage: int,
        trained: Sequence[Tensor],
        step: Step,
        norms: Sequence[nn.Module] = (),
    ) -> int:
        """Fit the `trained` tensors, which all lie in or after `stage`. Returns the epochs run.

        Only the batch normalisations in `norms` follow the support set's statistics.
        """
        assert target.support is not None
        support, rng = target.support, np.random.default_rng(0)
        batches = ceil(len(support) / self.batch_size)
        state = [*trained, *(buffer for norm in norms for buffer in norm.buffers())]
        best, lowest, stale, epochs = [tensor.detach().clone() for tensor in state], inf, 0, 0
        while epochs < self.epochs and stale < self.patience:
            before = [tensor.detach().clone() for tensor in state]
            watched = self.validate(model, target, stage)[0] if self.watch == "validation" else None
            losses = []
            for positions in np.array_split(rng.permutation(len(support)), batches):
                for norm in norms:
                    norm.training = len(positions) > 1
                part = support[positions]
                losses.append(step(part.batch.entering(stage), part.labels).detach())
            model.eval()
            loss = torch.stack(losses).mean().item() if watched is None else watched
            stale = 0 if loss < lowest - self.tolerance else stale + 1
            if loss < lowest:
                best, lowest = before, loss
            epochs += 1
        # An epoch's loss is measured before its steps, so `best` holds the weights before them.
        # If the last epoch was the best, the loss was still falling: keep the weights after it.
        if loss != lowest or not all(tensor.isfinite().all() for tensor in state):
            with torch.no_grad():
                for tensor, kept in zip(state, best, strict=True):
                    tensor.copy_(kept)
        return epochs

    @torch.no_grad()
    def validate(self, model: Model, target: Target, stage: int) -> tuple[float, float]:
        """An oracle's loss and mean accuracy."""
        assert target.validation is not None
        images: Labelled = target.validation[: self.validation_images]
        parts = [
            model(batch.entering(stage), stage) for batch in images.batch.split(self.batch_size)
        ]
        logits = {head: torch.cat([part[head] for part in parts]) for head in images.labels}
        right = torch.stack([logits[head].argmax(1) == images.labels[head] for head in logits])
        return loss_of(logits, images.labels).item(), right.float().mean().item()

    @classmethod
    def figures(cls, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, "Figure"]]:
        from zoo_builtin.monitors.surprise_figures import by_layer, distance_figure

        moved = [by_layer(outcome, "moved") for outcome in outcomes]
        if len({layer for layers in moved for layer, far in layers.items() if far > 0}) > 1:
            yield "Distance moved in each layer", distance_figure(outcomes)
