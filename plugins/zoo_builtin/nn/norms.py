"""Find normalisation layers, and make batch normalisation follow the batch."""

from typing import Literal

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from zoo import ZooError

__all__ = [
    "BatchNorm",
    "affines",
    "batch_norms",
    "choose_statistics",
    "no_norms_error",
    "require_batch_norm",
    "use_batch_statistics",
]


def batch_norms(model: nn.Module) -> list[BatchNorm]:
    """Every batch normalisation, timm's fused ones included."""
    return [module for module in model.modules() if isinstance(module, BatchNorm)]


def affines(model: nn.Module) -> list[nn.Parameter]:
    """The scale and shift of every batch, group and layer normalisation."""
    kinds = BatchNorm | nn.GroupNorm | nn.LayerNorm | nn.RMSNorm
    norms = (module for module in model.modules() if isinstance(module, kinds))
    return [parameter for norm in norms for parameter in norm.parameters(recurse=False)]


def require_batch_norm(model: nn.Module) -> None:
    """Refuse a model without batch normalisation."""
    if not batch_norms(model):
        raise no_norms_error(model, "batch normalisation")


def no_norms_error(model: nn.Module, wanted: str) -> ZooError:
    """Why a method finds nothing to adapt. torchvision and timm have frozen look-alikes."""
    for module in model.modules():
        if "FrozenBatchNorm" in (kind := type(module).__name__):
            return ZooError(f"its normalisation is frozen ({kind}). Build it with BatchNorm2d.")
    return ZooError(f"it has no {wanted}. Use resnet18 or cnn5_bn, say.")


def use_batch_statistics(model: nn.Module) -> None:
    """Normalise each batch by its own statistics, whether the model trains or evaluates.

    The layers are not replaced, so fused activations stay; nor are the source statistics
    changed. They still serve when a batch has a single value per channel.
    """
    for norm in batch_norms(model):
        if norm.track_running_stats:
            norm.track_running_stats = False
            norm.register_forward_pre_hook(_unless_single)


def _unless_single(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    norm.training = inputs[0].numel() > inputs[0].shape[1]


def choose_statistics(
    model: nn.Module, which: Literal["stored", "batch", "batch_and_store"]
) -> None:
    """Normalise by the stored statistics, by the batch's, or by the batch's and store them."""
    for norm in batch_norms(model):
        if norm.running_mean is not None:
            norm.training, norm.track_running_stats = which != "stored", which != "batch"
            norm.momentum = 1.0
