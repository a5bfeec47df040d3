"""The parameters that SAR and DeYO train."""

from torch import nn

from zoo import Model
from zoo_builtin.nn.norms import affines


def lower_affines(model: Model) -> list[nn.Parameter]:
    """The normalisations' scale and shift, but for those of the network's top.

    That is `layer4` of a ResNet, and otherwise the last quarter of the layers that have any:
    in a ViT-B, blocks 9 to 11 and the final normalisation.
    """
    layers = {name: own for name, layer in model.layers.items() if (own := affines(layer))}
    top = [name for name in layers if name.startswith("layer4")]
    top = top or list(layers)[max(len(layers) * 3 // 4, 1) :]
    return [parameter for name, own in layers.items() if name not in top for parameter in own]
