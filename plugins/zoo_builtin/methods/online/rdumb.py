"""Adapt, and start again at intervals."""

from typing import Any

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

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"batches": self.batches}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.batches = state["batches"]

    def adapt(self, images: Tensor) -> Logits:
        if self.batches % self.interval == 0:
            self.restore()
            for average in self.mean_prediction.values():
                average.zero_()
        self.batches += 1
        return super().adapt(images)
