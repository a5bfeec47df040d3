"""The parameters that SAR and DeYO train."""

from collections import Counter
from collections.abc import Iterable

from torch import nn

from zoo import Model, affines


def lower_affines(model: Model) -> list[nn.Parameter]:
    """The normalisations' scale and shift, but for those of the network's top.

    The top begins with the last quarter of the blocks or, if that comes later, where the
    resolution is last halved. Whatever a library calls them, that gives the authors' layers: a
    ResNet's fourth stage, and a ViT-B's blocks 9 to 11 with the final normalisation.
    """
    layers = _opened(model.layers.values(), len(affines(model)))
    normalising = [place for place, layer in enumerate(layers) if affines(layer)]
    if not normalising:
        return []
    # The blocks are the layers of the commonest class, which leaves out the norms around them.
    kinds = Counter(type(layers[place]) for place in normalising)
    blocks = [place for place in normalising if kinds[type(layers[place])] == max(kinds.values())]
    halving = [place for place, layer in enumerate(layers) if _halves_resolution(layer)]
    top = max(blocks[len(blocks) * 3 // 4], *halving, normalising[0] + 1)
    return [parameter for layer in layers[:top] for parameter in affines(layer)]


def _opened(layers: Iterable[nn.Module], total: int) -> list[nn.Module]:
    """The layers, with its parts in place of a wrapper that holds most of the `total` affines."""
    opened = []
    for layer in layers:
        parts = list(layer.children())
        is_wrapper = 2 * sum(len(affines(part)) for part in parts) > total
        opened += _opened(parts, total) if is_wrapper else [layer]
    return opened


def _halves_resolution(layer: nn.Module) -> bool:
    return any(getattr(module, "stride", 1) in (2, (2, 2)) for module in layer.modules())
