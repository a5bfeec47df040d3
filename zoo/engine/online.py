"""The base class of methods that take a gradient step on each unlabelled batch."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.method import Method
from zoo.core.contracts.model import Logits, Model
from zoo.core.errors import ZooError
from zoo.engine.gradients import require_gradients
from zoo.engine.masked_norms import masked_statistics
from zoo.engine.masks import Subset, may_hold, move_towards
from zoo.engine.norms import affines, choose_statistics, no_norms_error
from zoo.engine.optimizers import descend, load_optimizer, new_optimizer, reset_optimizer


def is_transformer(model: Model) -> bool:
    """Whether its layer norms far outnumber its convolutions. A ConvNeXt has as many of each."""
    modules = list(model.body.modules())
    norms = sum(isinstance(module, nn.LayerNorm | nn.RMSNorm) for module in modules)
    return norms > 2 * sum(isinstance(module, nn.Conv2d) for module in modules)


class OnlineMethod(Method):
    """One step for each batch, which is normalised by its own statistics.

    A subclass writes `loss`. One that needs more than a batch's logits writes `adapt` instead.
    On a GPU it is quickest if it decides by masks, and so never waits for the device.
    """

    needs = "batch, group or layer normalisation"
    predicts = "before"
    former_defaults: ClassVar[Mapping[str, object]] = {"lr": 2.5e-4}

    lr: PositiveFloat | None = None
    """The size of the one step that each batch causes. By default 0.00025, or 0.001 for SGD on a
    transformer."""
    optimizer: Literal["sgd", "nesterov", "adam"] = "sgd"
    """SGD has momentum 0.9."""
    buffer: PositiveInt = 64
    """Images that arrive alone wait until this many make a batch. Until then they are
    normalised by the last batch's statistics."""

    def loss(self, logits: Tensor) -> Tensor:
        """What to minimise, given one head's (images, classes) logits: a value for each image."""
        raise ZooError("It has no loss. Give it `loss(self, logits)`.")

    def adapt(self, images: Tensor) -> Logits:
        """Predict a batch and learn from it: one step on the mean loss, summed over the heads."""
        logits = self.forward(images, keep=True)
        self.step([self.loss(scores).mean() for scores in logits.values()])
        return logits

    def check(self, model: Model) -> None:
        if not self.parameters(model):
            raise no_norms_error(model, "normalisation layers")
        require_gradients(model, self.parameters(model))

    def parameters(self, model: Model) -> list[nn.Parameter]:
        """What the steps change."""
        return affines(model)

    def start(self) -> None:
        self.trained = [parameter.requires_grad_() for parameter in self.parameters(self.model)]
        self.initial = [parameter.detach().clone() for parameter in self.trained]
        self.waiting: list[Tensor] = []
        self._masks: dict[int, Tensor] = {}  # One tensor a batch size, for a captured pass to read.
        kind, lr = self.optimizer_and_rate()
        self.steps = new_optimizer(kind, self.trained, lr)

    def optimizer_and_rate(self) -> tuple[str, float]:
        """Those that were given, or else the published ones: here of SAR's and DeYO's code."""
        published = 1e-3 if self.optimizer != "adam" and is_transformer(self.model) else 2.5e-4
        return self.optimizer, self.lr or published

    @property
    def predictor(self) -> Model:
        """The model whose predictions count."""
        return self.model

    def predict(self, batch: Batch) -> Logits:
        if len(batch) > 1:
            return {head: scores.detach() for head, scores in self.adapt(batch.images).items()}
        with torch.no_grad():
            logits = self.forward(batch.images, self.predictor)
        self.waiting.append(batch.images)
        if len(self.waiting) >= max(self.buffer, 2):
            self.adapt(torch.cat(self.waiting))
            self.waiting.clear()
        return logits

    def forward(self, images: Tensor, model: Model | None = None, *, keep: bool = False) -> Logits:
        """Logits under the batch's statistics. With `keep`, these are stored for lone images."""
        model = model or self.model
        if len(images) == 1:
            choose_statistics(model, "stored")
        else:
            choose_statistics(model, "batch_and_store" if keep else "batch")
        return model(images)

    def forward_subset(self, picked: Tensor, subset: Subset) -> Logits:
        """Logits under a subset's own statistics, given `subset.pick(images)` or a view of those.

        They have a row for each image of the whole batch. Differentiate them before the next call.
        """
        if subset.is_picked:
            return {head: subset.spread(scores) for head, scores in self.forward(picked).items()}
        mask = self._masks.setdefault(len(picked), torch.empty_like(subset.mask))
        with masked_statistics(self.model, mask.copy_(subset.mask)):
            return self.forward(picked, keep=True)

    def step(self, losses: Sequence[Tensor], when: Tensor | None = None) -> None:
        """Descend the sum of the heads' losses, unless there are none or `when` is false."""
        if losses and (when is None or may_hold(when)):
            torch.stack(list(losses)).sum().backward()
            descend(self.steps, when)

    def restore(self, when: Tensor | None = None) -> None:
        """Go back to the source's parameters and a new optimiser, unless `when` is false."""
        when = self.model.mean.new_ones((), dtype=torch.bool) if when is None else when
        if may_hold(when):
            move_towards(self.trained, self.initial, when)
            reset_optimizer(self.steps, when)

    def export(self) -> Model:
        model = deepcopy(self.predictor)
        choose_statistics(model, "stored")
        return model

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps.state_dict(), "waiting": self.waiting}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_optimizer(self.steps, state["steps"])
        self.waiting = state["waiting"]
