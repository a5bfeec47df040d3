"""Drop-in layers that give the same results as torch's, sooner on a CPU."""

import torch
from torch import Tensor, nn


class SmallMapConv2d(nn.Conv2d):
    """A padded 3 x 3 convolution that, on a 2 x 2 map, skips the five taps on the padding."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu or input.shape[2:] != (2, 2):
            return super().forward(input)
        taps = self.weight.permute(0, 2, 3, 1)
        pixels = input.permute(0, 2, 3, 1).flatten(1)
        corners = [
            nn.functional.linear(
                pixels, taps[:, top : top + 2, left : left + 2].flatten(1), self.bias
            )
            for top in (1, 0)
            for left in (1, 0)
        ]
        return torch.stack(corners, 1).unflatten(1, (2, 2)).permute(0, 3, 1, 2)


def skip_padding(module: nn.Module) -> nn.Module:
    """Make the module's plain 3 x 3 convolutions `SmallMapConv2d`s."""
    for part in module.modules():
        if type(part) is nn.Conv2d and (part.groups, part.padding_mode) == (1, "zeros"):
            geometry = (part.kernel_size, part.stride, part.padding, part.dilation)
            if geometry == ((3, 3), (1, 1), (1, 1), (1, 1)):
                part.__class__ = SmallMapConv2d
    return module


class Dropout(nn.Dropout):
    """Dropout that takes four decisions from each random number, as drawing them is slow."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu):
            return super().forward(input)
        bits = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16)[: input.numel()] >= round((self.p - 0.5) * 2**16)
        mask = kept.to(input.dtype).div_(1 - self.p)
        return input * mask.as_strided(input.shape, torch.empty_like(input).stride())
