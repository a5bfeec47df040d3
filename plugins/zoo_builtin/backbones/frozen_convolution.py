"""Quicker 3 x 3 convolutions on a CPU, for as long as their weights stay as they are."""

from math import ceil
from typing import Any, Self

import torch
from torch import Tensor, nn

from zoo_builtin.backbones.cpu_layers import SmallMapConv2d, skip_padding
from zoo_builtin.kernels.winograd import Winograd

FEWEST_CHANNELS, FEWEST_TILES = 32, 16
"""Below these, in a layer or in a batch of maps, torch's own convolution is as quick."""


class _Latest:
    """The weights that a layer last transformed. Its copies share them, as cells copy a model."""

    winograd: Winograd | None = None

    def of(self, weight: Tensor) -> Winograd:
        found = self.winograd
        if found is None or not torch.equal(found.weight, weight):
            self.winograd = found = Winograd(weight.clone())
        return found

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> None:
        return None


class FrozenConv2d(SmallMapConv2d):
    """Takes Winograd's way, unless its weights have just changed, as a teacher's do each step."""

    _latest: _Latest
    _state: object = None
    _winograd: Winograd | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not self._suits(input):
            return super().forward(input)
        weight = self.weight.detach()
        # A change made through `.data` leaves the version as it was, so the sum is compared too.
        state = (weight.data_ptr(), weight._version, weight.sum().item())
        earlier, self._state = self._state, state
        if earlier not in (None, state):
            self._winograd = None
            return super().forward(input)
        self._winograd = self._winograd or self._latest.of(weight)
        output = self._winograd(input)
        return output if self.bias is None else output + self.bias[:, None, None]

    def _suits(self, input: Tensor) -> bool:
        if torch.compiler.is_compiling() or type(input) is not Tensor or input.dim() != 4:
            return False
        tiles = len(input) * ceil(input.shape[2] / 4) * ceil(input.shape[3] / 4)
        return (
            input.is_cpu
            and input.dtype == torch.float32
            and not (self.weight.requires_grad or torch.is_autocast_enabled("cpu"))
            and min(self.weight.shape[:2]) >= FEWEST_CHANNELS
            and min(input.shape[2:]) >= 2
            and (tiles >= FEWEST_TILES or input.shape[2:] == (2, 2))
        )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_state": None, "_winograd": None}


def quicken(module: nn.Module) -> nn.Module:
    """Make the module's plain 3 x 3 convolutions `FrozenConv2d`s."""
    for part in skip_padding(module).modules():
        if type(part) is SmallMapConv2d:
            part.__class__ = FrozenConv2d
            vars(part)["_latest"] = _Latest()
    return module
