"""Convolutions whose weights are laid out for the processor once, for a model that nobody changes.

torch lays them out anew at every call, which a server's small batches feel.
"""

from copy import deepcopy
from itertools import chain
from typing import TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)

MIN_CHANNELS = 32
"""With fewer, the weights are too small to matter."""
USUAL_BATCH = 16
"""The layout is chosen for it. Any other size gives the same results."""


class PackedConv2d(nn.Conv2d):
    """Calls oneDNN as `torch.compile` does for frozen weights, but compiles nothing."""

    _packed: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not self._is_ordinary(input):
            return super().forward(input)
        layout, ops = (self.padding, self.stride, self.dilation, self.groups), torch.ops.mkldnn
        if self._packed is None:
            shape = [USUAL_BATCH, *input.shape[1:]]
            self._packed = ops._reorder_convolution_weight(self.weight, *layout, shape)
        output: Tensor = ops._convolution_pointwise(
            input, self._packed, self.bias, *layout, "none", [], ""
        )
        return output

    def _is_ordinary(self, x: Tensor) -> bool:
        """Whether torch too would answer in float32 and channels-last, with no gradient."""
        return (
            type(x) is Tensor
            and x.dtype == torch.float32
            and x.is_contiguous(memory_format=torch.channels_last)
            and not x.is_contiguous()
            and not torch.is_grad_enabled()
            and not torch.is_autocast_enabled("cpu")
            and not torch.compiler.is_compiling()
        )


def with_packed_weights(model: M) -> M:
    """A twin that shares the model's tensors, and is not to be copied. It may be the model."""
    if not (torch.backends.mkldnn.is_available() and any(map(_can_pack, model.modules()))):  # type: ignore[no-untyped-call]
        return model
    twin = deepcopy(model, {id(own): own for own in chain(model.parameters(), model.buffers())})
    for layer in filter(_can_pack, twin.modules()):
        layer.__class__ = PackedConv2d
    return twin


def _can_pack(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and type(layer.weight) is nn.Parameter  # Or it is computed anew for each call.
        and layer.weight.is_cpu
        and layer.weight.dtype == torch.float32
        and layer.in_channels >= MIN_CHANNELS
        and (layer.groups, layer.padding_mode) == (1, "zeros")
        and not isinstance(layer.padding, str)
    )
