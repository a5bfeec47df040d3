"""ReLU and max pooling commute, and after pooling the ReLU has a quarter of the values."""

from torch import Tensor, nn


def ends_with_relu_and_pooling(layers: nn.Sequential) -> bool:
    """Whether these are its last two layers, with no hook that would notice their order."""
    last = list(layers)[-2:]
    return [type(layer) for layer in last] == [nn.ReLU, nn.MaxPool2d] and not any(
        layer._forward_pre_hooks
        or layer._forward_hooks
        or layer._backward_pre_hooks
        or layer._backward_hooks
        or getattr(layer, "return_indices", False)
        for layer in last
    )


class PoolFirst(nn.Sequential):
    """Runs its last two layers in the cheaper order. Outputs and gradients stay the same."""

    def forward(self, input: Tensor) -> Tensor:
        layers = list(self)
        if ends_with_relu_and_pooling(self):
            layers[-2:] = layers[-1], layers[-2]
        for layer in layers:
            input = layer(input)
        return input
