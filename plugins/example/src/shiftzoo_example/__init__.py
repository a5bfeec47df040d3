"""Test-time entropy minimisation."""

from torch import Tensor

from zoo import OnlineMethod


class MyTent(OnlineMethod):
    """Minimise the entropy of the predictions."""

    citation = "Wang et al., Tent: fully test-time adaptation by entropy minimization, 2021"

    def loss(self, logits: Tensor) -> Tensor:
        return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
