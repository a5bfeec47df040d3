"""Methods that learn to adapt: they add training phases to the source model."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from zoo import Batch, Labelled, Logits, Method, Shift, Training

PAPER = "Learning to adapt to semantic shift (anonymous submission)"


class Tuning(Training):
    """Train the model as it is, on images in a shifted order."""

    title = "tuned"


class Learned(Method):
    """Goes on from the source model in random order and then, with `tune`, under a shift."""

    epochs: PositiveInt = 5
    """Epochs in random order, after the source training."""
    lr: PositiveFloat = 3e-4
    """The peak learning rate of both phases."""
    tune: Shift | None = None
    """A shift that orders the training images for a second phase."""
    tune_epochs: PositiveInt = 5
    """Epochs of that second phase."""

    def phase(self, source: Training, **settings: Any) -> Training:
        """The phase that changes the architecture: `source.then(...)` with these settings."""
        raise NotImplementedError

    def tuning(self, own: Training, **settings: Any) -> Training:
        """The phase under the shift, which goes on from `own`."""
        return own.then(Tuning, **settings)

    def training(self, source: Training) -> Sequence[Training]:
        own = self.phase(source, epochs=self.epochs, lr=self.lr, order=None)
        if self.tune is None:
            return [source, own]
        return [source, own, self.tuning(own, epochs=self.tune_epochs, order=self.tune)]

    def predict(self, batch: Batch) -> Logits:
        return self.model(batch.images)


class Recurrent(Learned):
    """A learned method whose state lies behind the backbone, and carries across batches."""

    frozen_backbone = True
    causal = True

    citation = PAPER
    predicts = "after"

    frozen: bool = False
    """Train on the source backbone's features, not end to end. Far cheaper."""
    memory: bool = True
    """False clears the state before each test image, which shows what memory contributes."""

    def start(self) -> None:
        self.model.reset_state()

    def predict(self, batch: Batch) -> Logits:
        if self.memory:
            return self.model.classify(batch.features)
        alone = []
        for features in batch.features.split(1):
            self.model.reset_state()
            alone.append(self.model.classify(features))
        return {head: torch.cat([logits[head] for logits in alone]) for head in self.model.heads}

    def state_dict(self) -> dict[str, Any]:
        return {
            name: {key: vars(layer)[key] for key in ("state", "seen") if key in vars(layer)}
            for name, layer in self.model.named_modules()
            if "state" in vars(layer)
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, memory in state.items():
            vars(self.model.get_submodule(name)).update(memory)


@torch.no_grad()
def sample_features(train: Labelled, most: int = 16_384) -> tuple[Tensor, dict[str, Tensor]]:
    """The features and labels of the first training images, to set new weights from."""
    sample = train[:most]
    return torch.cat([part.features for part in sample.batch.split(256)]), sample.labels
