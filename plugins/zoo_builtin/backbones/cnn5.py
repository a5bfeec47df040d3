"""The network of the unit-level surprise paper (its Table 3)."""

from collections import OrderedDict
from typing import ClassVar

from torch import nn

from zoo import Backbone, Network, ZooError
from zoo_builtin.backbones.cpu_layers import Dropout

LARGEST_SIZE = 128
CONVOLUTIONS = {"conv1": (3, 64, 5, 0.1), "conv2": (64, 128, 3, 0.3), "conv3": (128, 256, 3, 0.5)}
"""Inputs, outputs, kernel size and dropout."""


class Cnn5(Backbone):
    """Three convolutions and two linear layers, for small images."""

    citation = "Eastwood, Mason and Williams, Unit-level surprise in neural networks, 2021"
    head_name = "fc2"
    batch_norm: ClassVar[bool] = False

    pretrained: bool = False
    """There are no published weights."""

    def __post_init__(self) -> None:
        if self.pretrained:
            raise ZooError("It has no published weights. Leave out `pretrained`.")

    def build(self, size: int) -> Network:
        if size > LARGEST_SIZE:
            raise ZooError(
                f"cnn5 takes at most {LARGEST_SIZE} px, not {size}. Give a smaller size."
            )
        layers = OrderedDict[str, nn.Module]()
        for name, (inputs, outputs, kernel, dropout) in CONVOLUTIONS.items():
            convolution = nn.Conv2d(inputs, outputs, kernel, stride=2, padding=2)
            layers[name] = self._layer([convolution], nn.BatchNorm2d(outputs), dropout)
            size = (size + 4 - kernel) // 2 + 1
        linear = [nn.Flatten(), nn.Linear(256 * size * size, 128)]
        layers["fc1"] = self._layer(linear, nn.BatchNorm1d(128), 0.5)
        body = nn.Sequential(layers).apply(_initialise)
        return Network(body, 128, mean=(0.5,) * 3, std=(0.5,) * 3, channels_last=True)

    def head(self, width: int, outputs: int) -> nn.Module:
        return nn.Linear(width, outputs).apply(_initialise)

    def _layer(self, weights: list[nn.Module], norm: nn.Module, dropout: float) -> nn.Module:
        norms = [norm] if self.batch_norm else []
        return nn.Sequential(*weights, *norms, nn.ReLU(inplace=True), Dropout(dropout))


def _initialise(module: nn.Module) -> None:
    """Xavier's weights, as in the authors' code.

    The rows of unseen classes keep their first values, and a fit of fc1 must tell those apart.
    torch's own are half as large, and then such a fit silences the layer instead.
    """
    if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)
