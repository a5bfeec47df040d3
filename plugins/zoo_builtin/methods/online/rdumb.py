"""Adapt, and start again at intervals."""

from pydantic import PositiveInt
from torch import Tensor

from zoo import Logits
from zoo_builtin.methods.online.eata import Eta


class Rdumb(Eta):
    """EATA without its penalty, reset to the source model at intervals."""

    citation = (
        "Press et al., RDumb: a simple approach that questions our progress "
        "in continual test-time adaptation, 2023"
    )

    interval: PositiveInt = 1000
    """Batches between resets."""

    def start(self) -> None:
        super().start()
        self.batches = 0

    def adapt(self, images: Tensor) -> Logits:
        if self.batches % self.interval == 0:
            self.restore()
            self.recent.clear()
        self.batches += 1
        return super().adapt(images)
