"""Online label shift: follow the leading history."""

from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from zoo import Batch, Logits
from zoo_builtin.methods.label_shift.base import Reweighting
from zoo_builtin.stats.label_statistics import as_mix


class FlhFtl(Reweighting):
    """Track the mix of labels with one running mean of BBSE estimates for each starting batch."""

    citation = (
        "Baby et al., Online label shift: optimal dynamic regret meets practical algorithms, 2023"
    )
    predicts = "before"
    calibration_options = ()
    causal = True

    rate: PositiveFloat | None = None
    """How fast an expert's squared error lowers its weight. By default 1/K, for K classes."""
    experts: PositiveInt = 1000
    """Beyond this many, the lightest expert is dropped, so that a step's cost is bounded."""

    def start(self) -> None:
        super().start()
        self.batches = 0
        self.unmix = {head: self.statistics.unmixing(head) for head in self.model.classes}
        self.history: dict[str, list[Tensor]] = {}
        """For each head: the experts' means, their numbers of batches and their weights."""

    def predict(self, batch: Batch) -> Logits:
        logits = super().predict(batch)
        self.batches += 1
        for head, log_p in self.statistics.log_probabilities(batch.logits).items():
            estimate = as_mix(self.unmix[head] @ log_p.exp().mean(0))
            self.history[head] = self._absorb(head, estimate)
            means, _, weights = self.history[head]
            source_mix = self.statistics.label_frequencies(head)
            self.offsets[head] = (as_mix(weights @ means) / source_mix).log()
        return logits

    def state_dict(self) -> dict[str, Any]:
        return {"batches": self.batches, "history": self.history, "offsets": self.offsets}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batches, self.history, self.offsets = (
            state["batches"],
            state["history"],
            state["offsets"],
        )

    def _absorb(self, head: str, estimate: Tensor) -> list[Tensor]:
        """Reweight the experts by their squared error, update their means, and add a new one."""
        one = estimate.new_ones(1)
        if head not in self.history:
            return [estimate[None], one, one]
        means, counts, weights = self.history[head]
        losses = (means - estimate).square().sum(1) * (self.rate or 1 / len(estimate))
        weights = (weights.log() - losses).softmax(0) * (1 - 1 / self.batches)
        means = means.lerp(estimate, 1 / (counts[:, None] + 1))
        kept = weights.argsort(descending=True)[: self.experts - 1]
        return [
            torch.cat([means[kept], estimate[None]]),
            torch.cat([counts[kept] + 1, one]),
            torch.cat([weights[kept], one / self.batches]),
        ]
