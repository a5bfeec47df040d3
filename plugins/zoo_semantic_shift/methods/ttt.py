"""Test-time training with rotation prediction, as in *Learning to adapt to semantic shift*."""

from collections.abc import Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from zoo import Batch, Logits, Method, Model, Training, require_gradients


def rotate(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each image turned by a random number of quarter turns, and those numbers."""
    turns = torch.randint(4, (len(images),), device=images.device)
    every_way = torch.stack([images.rot90(k, (2, 3)) for k in range(4)])
    return every_way[turns, torch.arange(len(images), device=images.device)], turns


class TttTraining(Training):
    """The supervised loss plus that of a linear rotation head."""

    title = "ttt"

    def extend(self, model: Model) -> None:
        model.add_module("rotation", nn.Linear(model.width, 4))

    def loss(self, model: Model, x: Tensor, labels: dict[str, Tensor]) -> Tensor:
        # One pass for both. Normalised apart, upright and turned images would each meet
        # other statistics in training than the pooled ones of test time.
        turned, turns = rotate(x)
        upright, features = model.features(torch.cat([x, turned])).chunk(2)
        loss = cross_entropy(model.get_submodule("rotation")(features), turns)
        for head, logits in model.classify(upright).items():
            loss = loss + cross_entropy(logits, labels[head])
        return loss


class Ttt(Method):
    """Train the backbone to tell rotations of each test batch, then classify it."""

    citation = (
        "Sun et al., Test-time training with self-supervision for generalization "
        "under distribution shifts, 2020"
    )
    predicts = "after"

    lr: PositiveFloat = 1e-3
    """The size of the plain SGD step that each test batch causes."""
    epochs: PositiveInt = 5
    """Epochs with the rotation task, after the source training."""
    train_lr: PositiveFloat = 3e-4
    """The peak learning rate of those epochs."""

    def training(self, source: Training) -> Sequence[Training]:
        return [
            source,
            source.then(TttTraining, epochs=self.epochs, lr=self.train_lr, frozen=False),
        ]

    def check(self, model: Model) -> None:
        require_gradients(model, model.parameters())

    def start(self) -> None:
        self.steps = torch.optim.SGD(self.model.body.requires_grad_().parameters(), self.lr)

    def predict(self, batch: Batch) -> Logits:
        turned, turns = rotate(batch.images)
        rotation = self.model.get_submodule("rotation")
        self.steps.zero_grad()
        cross_entropy(rotation(self.model.features(turned)), turns).backward()
        self.steps.step()
        with torch.no_grad():
            return self.model(batch.images)
