"""A convolution that chooses a faster way on a CPU, and otherwise is torch's own."""

from functools import cached_property
from math import ceil
from typing import Any, Self

import torch
from torch import Tensor, nn

from zoo.models.fast_layers import winograd
from zoo.models.fast_layers.winograd import Algorithm, Winograd

MIN_CHANNELS = 64
"""With fewer, Winograd's transforms cost as much as they save."""
MIN_CHANNELS_FOR_BOTH_AXES = 128
"""With fewer, transforming the second axis does too."""
MIN_TILES = 16
"""With fewer in a batch, reading the transformed weights costs as much as they save."""


class FastConv2d(nn.Conv2d):
    """Uses Winograd's algorithm while its weights are frozen, and skips a 2 x 2 map's padding."""

    @cached_property
    def weight_cache(self) -> "WeightCache":
        """Its transformed weights."""
        return WeightCache({})

    def forward(self, input: Tensor) -> Tensor:
        if not self._is_ordinary(input):
            return super().forward(input)
        algorithm = self._algorithm(input)
        if algorithm and (convolve := self.weight_cache.get(self.weight, algorithm)):
            output = convolve(input)
            return output if self.bias is None else output + self.bias[:, None, None]
        if self.stride == (1, 1) and input.shape[2:] == (2, 2):
            return self._without_padding(input)
        return super().forward(input)

    def _is_ordinary(self, x: Tensor) -> bool:
        """Whether this is a padded convolution of channels-last maps, which nothing is tracing."""
        return (
            type(x) is Tensor
            and not torch.jit.is_tracing()  # type: ignore[attr-defined]
            and not torch._C._are_functorch_transforms_active()
            and (self.padding, self.dilation, self.groups) == ((1, 1), (1, 1), 1)
            and self.padding_mode == "zeros"
            and x.is_cpu
            and x.numel() > 0
            and x.is_contiguous(memory_format=torch.channels_last)
            and (x.shape[1], 3, 3) == self.weight.shape[1:]
        )

    def _algorithm(self, x: Tensor) -> Algorithm | None:
        if (
            torch.compiler.is_compiling()
            or torch.is_autocast_enabled("cpu")
            or type(self.weight) is not nn.Parameter  # It is computed anew for each call.
            or self.weight.requires_grad
            or self.weight.is_inference()  # It has no version counter.
            or {x.dtype, self.weight.dtype} != {torch.float32}
            or min(self.weight.shape[:2]) < MIN_CHANNELS
        ):
            return None
        count, channels, height, width = x.shape
        if (self.stride, height, width) == ((2, 2), 4, 4):
            return winograd.FOUR_PIXELS_STRIDED
        if (self.stride, height, width) == ((1, 1), 2, 2):
            return winograd.TWO_PIXELS
        tiles = count * ceil(height / 4) * ceil(width / 4)
        if self.stride != (1, 1) or min(height, width) < 2 or tiles < MIN_TILES:
            return None
        is_wide = channels >= MIN_CHANNELS_FOR_BOTH_AXES
        return winograd.TILED if is_wide else winograd.TILED_ON_ONE_AXIS

    def _without_padding(self, x: Tensor) -> Tensor:
        """Each output of a 2 x 2 map is a linear layer of the four taps that are not on padding."""
        taps, pixels = self.weight.permute(0, 2, 3, 1), x.permute(0, 2, 3, 1).flatten(1)
        windows = (taps[:, top : top + 2, left : left + 2] for top in (1, 0) for left in (1, 0))
        corners = [nn.functional.linear(pixels, w.flatten(1), self.bias) for w in windows]
        return torch.stack(corners, 1).unflatten(1, (2, 2)).permute(0, 3, 1, 2)


class WeightCache:
    """A layer's transformed weights. Every cell copies the model, so equal copies share them."""

    def __init__(self, shared: dict[Algorithm, Winograd]) -> None:
        self._shared = shared
        self._own: dict[Algorithm, Winograd] = {}
        self._fingerprint: object = None

    def get(self, weight: Tensor, algorithm: Algorithm) -> Winograd | None:
        """None if the weights have just changed, as a mean teacher's do at every step."""
        # A change made through `.data` leaves the version as it was, so the sum is compared too.
        fingerprint = (weight.data_ptr(), weight._version, weight.sum().item())
        previous, self._fingerprint = self._fingerprint, fingerprint
        if previous not in (None, fingerprint):
            self._own.clear()
            return None
        if algorithm not in self._own:
            latest = self._shared.get(algorithm)
            if latest is None or not torch.equal(latest.weight, weight):
                self._shared[algorithm] = Winograd(weight.detach().clone(), algorithm)
            self._own[algorithm] = self._shared[algorithm]
        return self._own[algorithm]

    def __deepcopy__(self, memo: object) -> Self:
        return type(self)(self._shared)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ({},)
