"""Test-time entropy minimisation."""

from torch import Tensor

from zoo import OnlineMethod
from zoo_builtin.nn.losses import entropy


class Tent(OnlineMethod):
    """Minimise prediction entropy over the normalisation layers' scale and shift."""

    citation = "Wang et al., Tent: fully test-time adaptation by entropy minimization, 2021"

    def loss(self, logits: Tensor) -> Tensor:
        return entropy(logits)
