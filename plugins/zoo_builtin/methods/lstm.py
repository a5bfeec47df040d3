"""Memory by recurrence: a residual two-layer LSTM between the backbone and the heads."""

from typing import Any, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from zoo import Labelled, Model, Training
from zoo_builtin.parts.learned import Recurrent, Tuning, sample_features
from zoo_builtin.parts.tracker import wire_tracker

GAIN_RATE = 100
"""Under a shift the gains learn this much faster than the weights, as they must grow from 0."""


class ResidualLstm(nn.Module):
    """Reads a batch as a sequence. The state carries over, and gradients stop there."""

    centre: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, num_layers=2)
        self.gain = nn.Parameter(torch.zeros(width))  # So the branch starts at zero.
        self.write = nn.Linear(width, width, bias=False)
        self.register_buffer("centre", torch.zeros(width))
        self.reset_state()

    def reset_state(self) -> None:
        self.state: tuple[Tensor, Tensor] | None = None
        self.lstm.flatten_parameters()

    def forward(self, features: Tensor) -> Tensor:
        output, (hidden, cell) = self.lstm(features - self.centre, self.state)
        self.state = hidden.detach(), cell.detach()
        return features + self.write(self.gain * output)


class LstmTuning(Tuning):
    """Gives the gains their own rate."""

    def parameter_groups(self, model: Model) -> list[dict[str, Any]]:
        (group,), gain = super().parameter_groups(model), model.neck.gain
        group["params"] = [parameter for parameter in group["params"] if parameter is not gain]
        return [group, {"params": [gain], "lr": GAIN_RATE * self.lr}]


class LstmTraining(Training):
    """Adds the LSTM."""

    title = "lstm"

    init: str

    def extend(self, model: Model) -> None:
        model.neck = ResidualLstm(model.width)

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
