"""The recurrent layers of `lstm`. Both read a batch as a sequence, and carry their state over."""

import torch
from torch import Tensor, nn


class PlainLstm(nn.Module):
    """The paper's layer: features plus the output of a two-layer LSTM."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, num_layers=2)
        self.reset_state()

    def reset_state(self) -> None:
        self.state: tuple[Tensor, Tensor] | None = None
        self.lstm.flatten_parameters()

    def read(self, inputs: Tensor) -> Tensor:
        """The LSTM's output for (steps, width) or (steps, streams, width). Gradients stop there."""
        output: Tensor
        output, (hidden, cell) = self.lstm(inputs, self.state)
        self.state = hidden.detach(), cell.detach()
        return output

    def forward(self, features: Tensor) -> Tensor:
        return features + self.read(features)


class ResidualLstm(PlainLstm):
    """With centred inputs, and with gains and a linear map on the output."""

    centre: Tensor
    head_of: Tensor

    def __init__(self, width: int, outputs: list[int]) -> None:
        super().__init__(width)
        self.write = nn.Linear(width, width, bias=False)
        self.dropout = nn.Dropout(0)
        # The branch starts at zero. The first units, one for each label, also share their
        # head's gain, which learns from every image and not only from a label's own.
        self.gain = nn.Parameter(torch.zeros(width))
        self.head_gain = nn.Parameter(torch.zeros(len(outputs)))
        owners = torch.block_diag(*(torch.ones(1, count) for count in outputs))
        self.register_buffer("head_of", nn.functional.pad(owners, (0, width - sum(outputs))))
        self.register_buffer("centre", torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        gain = self.gain + self.head_gain @ self.head_of
        return self.dropout(features) + self.write(gain * self.read(features - self.centre))
