"""Memory by recurrence: a residual two-layer LSTM between the backbone and the heads."""

from typing import Any, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from zoo import Labelled, Model, Training
from zoo_builtin.methods.learned.base import Recurrent, Tuning, sample_features
from zoo_builtin.methods.learned.tracker import wire_tracker

GAIN_RATE = 100
"""Under a shift the gains, which must grow from 0, learn at this multiple of the rate."""
WEIGHT_RATE = 0.1
"""And the weights at this. Any faster, the optimiser itself would follow the current task, and
the state would have nothing to learn."""
DROPOUT = 0.5
"""Of the residual path, under a shift. The heads make almost no mistakes on their training
images, so without it the context would seem worthless."""


class ResidualLstm(nn.Module):
    """Reads a batch as a sequence. The state carries over, and gradients stop there."""

    centre: Tensor
    head_of: Tensor

    def __init__(self, width: int, outputs: list[int]) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, num_layers=2)
        self.write = nn.Linear(width, width, bias=False)
        self.dropout = nn.Dropout(0)
        # The branch starts at zero. The first units, one for each label, also share their
        # head's gain, which learns from every image and not only from a label's own.
        self.gain = nn.Parameter(torch.zeros(width))
        self.head_gain = nn.Parameter(torch.zeros(len(outputs)))
        owners = torch.block_diag(*(torch.ones(1, count) for count in outputs))
        self.register_buffer("head_of", nn.functional.pad(owners, (0, width - sum(outputs))))
        self.register_buffer("centre", torch.zeros(width))
        self.reset_state()

    def reset_state(self) -> None:
        self.state: tuple[Tensor, Tensor] | None = None
        self.lstm.flatten_parameters()

    def forward(self, features: Tensor) -> Tensor:
        output, (hidden, cell) = self.lstm(features - self.centre, self.state)
        self.state = hidden.detach(), cell.detach()
        gain = self.gain + self.head_gain @ self.head_of
        return self.dropout(features) + self.write(gain * output)


class LstmTuning(Tuning):
    """Trains mostly how far to trust the state."""

    def extend(self, model: Model) -> None:
        model.neck.dropout = nn.Dropout(DROPOUT)

    def parameter_groups(self, model: Model) -> list[dict[str, Any]]:
        gains = list(model.neck.parameters(recurse=False))
        weights = [p for p in model.parameters() if p.requires_grad and p not in set(gains)]
        return [
            {"params": weights, "lr": WEIGHT_RATE * self.lr},
            {"params": gains, "lr": GAIN_RATE * self.lr},
        ]


class LstmTraining(Training):
    """Adds the LSTM."""

    title = "lstm"

    init: str

    def extend(self, model: Model) -> None:
        model.neck = ResidualLstm(model.width, [len(names) for names in model.classes.values()])

    def initialise(self, model: Model, train: Labelled) -> None:
        assert isinstance(model.neck, ResidualLstm)
        features, labels = sample_features(train)
        model.neck.centre.copy_(features.mean(0))
        if self.init == "tracker":
            wire_tracker(model.neck.lstm, model.neck.write, model, features, labels)


class Lstm(Recurrent):
    """A recurrent layer that adjusts each image's features by the images before it."""

    tuning = LstmTuning

    lr: PositiveFloat = 1e-4
    """The peak learning rate of both phases."""
    init: Literal["tracker", "random"] = "tracker"
    """Start one unit for each label as a running estimate of its frequency, or all at random."""

    def phase(self, source: Training, **settings: Any) -> Training:
        return source.then(LstmTraining, frozen=self.frozen, init=self.init, **settings)
