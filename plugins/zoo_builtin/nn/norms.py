"""Make batch normalisation follow the batch for good."""

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from zoo import batch_norms

__all__ = ["BatchNorm", "use_batch_statistics"]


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
