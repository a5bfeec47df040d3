"""Split a head into its last linear layer and what comes before."""

from torch import Tensor, nn

from zoo import Model, ZooError


def require_linear_heads(model: Model) -> None:
    """Refuse a model on which `classifier` and `penultimate` do not work."""
    if not all(isinstance(classifier(head), nn.Linear) for head in model.heads.values()):
        raise ZooError("its heads do not end in a linear layer.")


def classifier(head: nn.Module) -> nn.Linear:
    """The layer that puts out the logits."""
    return head[-1] if isinstance(head, nn.Sequential) else head  # type: ignore[return-value]


def bias_of(layer: nn.Linear) -> Tensor:
    """Its bias. A layer that has none is given one of zeros."""
    if layer.bias is None:
        layer.bias = nn.Parameter(layer.weight.new_zeros(layer.out_features), requires_grad=False)
    return layer.bias


def penultimate(head: nn.Module, features: Tensor) -> Tensor:
    """The classifier's input, for the body's features."""
    return head[:-1](features) if isinstance(head, nn.Sequential) else features
