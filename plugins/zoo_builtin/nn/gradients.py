"""For methods that train a network from its first layer on."""

from zoo import Model, require_gradients


def require_gradients_throughout(model: Model) -> None:
    """Refuse a model whose first layer no gradient reaches, for methods that begin there."""
    require_gradients(model, next(iter(model.layers.values())).parameters())
