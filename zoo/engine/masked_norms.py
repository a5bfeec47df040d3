"""Batch normalisation by the statistics of some of a batch's images, at the whole batch's shape."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from zoo.engine.masks import masked_mean
from zoo.engine.norms import batch_norms


@contextmanager
def masked_statistics(model: nn.Module, mask: Tensor) -> Iterator[None]:
    """In this block, a batch's statistics are those of the images in the mask. None are stored.

    One image alone gets the stored statistics, if the layers track them. Each layer's own `forward`
    still runs, so fused activations stay. The mask is an attribute of the layers, not a hook, so a
    captured pass can be replayed for as long as it is the same tensor.
    """
    kinds: dict[nn.Module, type] = {norm: type(norm) for norm in batch_norms(model)}
    for norm, kind in kinds.items():
        norm.__class__, vars(norm)["image_mask"] = _masked(kind), mask
    try:
        yield
    finally:
        for norm, kind in kinds.items():
            norm.__class__ = kind
            del vars(norm)["image_mask"]


@cache
def _masked(kind: Any) -> Any:
    def forward(norm: Any, x: Tensor) -> Tensor:
        with _MaskedBatchNorm(norm.image_mask):
            return kind.forward(norm, x)

    return type(f"Masked{kind.__name__}", (kind,), {"forward": forward})


class _MaskedBatchNorm(TorchFunctionMode):
    """Stands in for `torch.nn.functional.batch_norm`."""

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.mask, self.is_alone = mask, mask.sum() == 1

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is nn.functional.batch_norm and kwargs and kwargs["training"]:
            x, mean, variance = args
            return self._normalised(x, mean, variance, *map(kwargs.get, ("weight", "bias", "eps")))
        return function(*args, **(kwargs or {}))

    def _normalised(
        self,
        x: Tensor,
        stored_mean: Tensor | None,
        stored_variance: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: Any,
    ) -> Tensor:
        """The maps keep their precision, as in torch's own layer. Sums have at least float32."""
        exact = torch.promote_types(x.dtype, torch.float32)
        maps = x.reshape(*x.shape[:2], -1)
        mean = masked_mean(maps.mean(2, dtype=exact), self.mask)
        if stored_mean is not None:
            mean = stored_mean.where(self.is_alone, mean)
        maps = maps - mean.to(x.dtype)[:, None]
        squares = torch.linalg.vector_norm(maps, dim=2, dtype=exact).square()
        variance = masked_mean(squares, self.mask) / maps.shape[2]
        if stored_variance is not None:
            variance = stored_variance.where(self.is_alone, variance)
        scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
        # Other images get a scale of 0. Under statistics not their own, they might overflow.
        scale = self.mask.repeat_interleave(len(x) // len(self.mask))[:, None] * scale
        shift = torch.zeros_like(mean) if bias is None else bias
        return shift.to(x.dtype)[:, None].addcmul(maps, scale.to(x.dtype)[..., None]).view(x.shape)
