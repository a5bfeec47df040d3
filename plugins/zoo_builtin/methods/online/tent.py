"""Test-time entropy minimisation."""

from torch import Tensor

from zoo import Logits
from zoo_builtin.methods.online.base import Online
from zoo_builtin.nn.losses import entropy


class Tent(Online):
    """Minimise prediction entropy over the normalisation layers' scale and shift."""

    citation = "Wang et al., Tent: fully test-time adaptation by entropy minimization, 2021"

    def adapt(self, images: Tensor) -> Logits:
        logits = self.forward(images, keep=True)
        self.step([entropy(scores).mean() for scores in logits.values()])
        return logits
