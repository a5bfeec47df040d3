"""Decisions that depend on a tensor's values, made without waiting for the device.

To branch on a value, or to index by a mask, the host must wait for a GPU, which then idles until
the host has caught up. There the work is therefore always done, at a fixed shape that a CUDA graph
can hold, and a mask cancels what is not wanted. A CPU leaves that work out, to the same result.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def is_read_directly(tensor: Tensor) -> bool:
    """Whether the host may branch on it. MPS shares the CPU's memory, and has no graphs."""
    return tensor.is_cpu or tensor.is_mps


def may_hold(condition: Tensor) -> bool:
    """False if the host can see that this flag is false, so that masked work may be left out."""
    return not is_read_directly(condition) or bool(condition)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """`values[mask].mean(0)`, or 0 if the mask is empty.

    An entry of the mask may stand for several consecutive rows, such as an image's tokens.
    """
    values = values.unflatten(0, (len(mask), -1)).mean(1)
    total = values.where(mask.view(-1, *[1] * (values.dim() - 1)), 0).sum(0)
    return total / mask.sum().clamp_min(1)


@torch.no_grad()
def move_towards(
    tensors: Sequence[Tensor], targets: Sequence[Tensor], share: float | Tensor
) -> None:
    """Move each tensor this share of the way to its target, in place. 0 and 1 are exact."""
    tensors, targets = list(tensors), list(targets)
    if isinstance(share, Tensor):  # With such a weight, `lerp` takes a kernel for each tensor.
        share = share.to(tensors[0].dtype)
        torch._foreach_mul_(tensors, 1 - share)
        torch._foreach_add_(tensors, torch._foreach_mul(targets, share))
    else:
        torch._foreach_lerp_(tensors, targets, share)


class Subset:
    """Some images of a batch, for work that costs too much to do for all on a CPU."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self.is_picked = is_read_directly(mask)
        """Whether `pick` leaves the other images out."""

    def pick(self, rows: Tensor) -> Tensor:
        """Of a tensor with a row for each image, the subset's rows. On a GPU, all of them."""
        return rows[self.mask] if self.is_picked else rows

    def spread(self, rows: Tensor) -> Tensor:
        """The inverse of `pick`. The rows of other images mean nothing, so mask them."""
        if not self.is_picked:
            return rows
        return rows.new_zeros(len(self.mask), *rows.shape[1:]).index_put((self.mask,), rows)
