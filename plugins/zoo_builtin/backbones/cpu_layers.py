"""Dropout that is faster than torch's on a CPU."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Drawing random numbers is slow, so each 64-bit one is split into four 16-bit draws."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu):
            return super().forward(input)
        bits = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        # The draws are uniform on [-2^15, 2^15), so a share p lies below (p - 1/2) * 2^16.
        kept = bits.view(torch.int16)[: input.numel()] >= round((self.p - 0.5) * 2**16)
        mask = kept.to(input.dtype).div_(1 - self.p)
        # In the input's memory layout, or the product would not vectorise.
        return input * mask.as_strided(input.shape, torch.empty_like(input).stride())
