"""Negatives. Neither moments nor small steps can undo them, but the first layer's sign does."""

from collections.abc import Callable
from copy import deepcopy

from torch import Tensor, nn

from zoo import Model

FIRST_LOOK = 8
"""So many images rule most shifts out."""

Gap = Callable[[Tensor], Tensor]
"""How far some images' features lie from the source's."""


def are_negatives(images: Tensor, gap: Gap, corrected_gap: Gap) -> bool:
    """Inverting dark images also brightens them, so it must beat brightening alone."""
    few = images[:FIRST_LOOK]
    if 2 * gap(1 - few) >= gap(few):
        return False
    brightened = images + 1 - 2 * images.mean((0, 2, 3), keepdim=True)
    return bool(corrected_gap(1 - images) < corrected_gap(brightened))


def pixel_weights(model: Model) -> Tensor | None:
    """Those of the convolution that reads the pixels, if they are plain."""
    for layer in model.body.modules():
        if isinstance(layer, nn.Conv2d):
            is_plain = isinstance(layer.weight, nn.Parameter) and layer.in_channels == 3
            return layer.weight if is_plain else None
    return None


def invert(model: Model) -> None:
    """Make it see negatives as positives, but for an offset."""
    if (weights := pixel_weights(model)) is not None:
        weights.detach().neg_()


def inverted(model: Model) -> Model:
    """A copy that does."""
    invert(copy := deepcopy(model))
    return copy
