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
from zoo.engine.norms import affines, choose_statistics, no_norms_error


def is_transformer(model: Model) -> bool:
    """Whether its layer norms far outnumber its convolutions. A ConvNeXt has as many of each."""
    modules = list(model.body.modules())
    norms = sum(isinstance(module, nn.LayerNorm | nn.RMSNorm) for module in modules)
    return norms > 2 * sum(isinstance(module, nn.Conv2d) for module in modules)


class OnlineMethod(Method):
    """One step for each batch, which is normalised by its own statistics.

    A subclass writes `loss`. One that needs more than a batch's logits writes `adapt` instead.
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
        kind, lr = self.optimizer_and_rate()
        self.steps = (
            torch.optim.Adam(self.trained, lr, foreach=True)
            if kind == "adam"
            else torch.optim.SGD(self.trained, lr, 0.9, nesterov=kind == "nesterov", foreach=True)
        )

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

    def step(self, losses: Sequence[Tensor]) -> None:
        """Descend the sum of the heads' losses, unless there are none."""
        if losses:
            torch.stack(list(losses)).sum().backward()
            self.steps.step()
            self.steps.zero_grad()

    @torch.no_grad()
    def restore(self) -> None:
        """Go back to the source's parameters and a new optimiser."""
        for parameter, initial in zip(self.trained, self.initial, strict=True):
            parameter.copy_(initial)
        self.steps.state.clear()

    def export(self) -> Model:
        model = deepcopy(self.predictor)
        choose_statistics(model, "stored")
        return model

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps.state_dict(), "waiting": self.waiting}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The release that saved it may have trained more layers, or fewer, counted from the input.
        places, saved = range(len(self.trained)), state["steps"]
        self.steps.load_state_dict(
            {
                "state": {place: own for place, own in saved["state"].items() if place in places},
                "param_groups": [saved["param_groups"][0] | {"params": list(places)}],
            }
        )
        self.waiting = state["waiting"]
