"""Whether gradient steps can change a model's parameters."""

from collections.abc import Iterable

from torch import nn

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError


def has_gradients(model: Model, trained: Iterable[nn.Parameter]) -> bool:
    """False if some of these lie in the body, and no gradient reaches any of those."""
    wanted = set(trained)
    names = {name for name, parameter in model.body.named_parameters() if parameter in wanted}
    return not names or not names <= model.without_gradients


def require_gradients(model: Model, trained: Iterable[nn.Parameter]) -> None:
    """Refuse a model on which steps would leave these parameters as they are."""
    if not has_gradients(model, trained):
        raise ZooError(
            "no gradient reaches the layers that it trains. The model's `forward` leaves them out "
            "or cuts them off, as a round trip through NumPy does. `auto` needs no gradients."
        )
