"""Find normalisation layers, and choose which statistics batch normalisation uses."""

from typing import Literal

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from zoo.core.errors import ZooError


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


def choose_statistics(
    model: nn.Module, which: Literal["stored", "batch", "batch_and_store"]
) -> None:
    """Normalise by the stored statistics, by the batch's, or by the batch's and store them."""
    for norm in batch_norms(model):
        if norm.running_mean is not None:
            norm.training, norm.track_running_stats = which != "stored", which != "batch"
            norm.momentum = 1.0
