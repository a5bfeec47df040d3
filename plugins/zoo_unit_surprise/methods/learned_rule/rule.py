"""The small network that gives each unit its step."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from zoo_unit_surprise.methods.learned_rule.inputs import INPUTS, Input

HIDDEN = 16
BOOST = 1.5
"""Multiplies all steps, as the regression shrinks even those of the units that should move."""
MOST_UPDATES = 2000
"""The regression takes an update for every ten examples, up to this."""
BATCH_SIZE = 512


class Rule(nn.Module):
    """From (units, inputs) to each unit's step. It reads only the inputs that are named."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        super().__init__()
        self.columns = [place for place, name in enumerate(INPUTS) if name in inputs]
        self.hidden, self.output = nn.Linear(len(self.columns), HIDDEN), nn.Linear(HIDDEN, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return BOOST * self._logits(inputs).sigmoid().square()

    def _logits(self, inputs: Tensor) -> Tensor:
        return self.output(self.hidden(inputs[:, self.columns]).tanh()).squeeze(1)

    def learn(self, inputs: Tensor, steps: Tensor) -> Self:
        """Regress on the square roots of the examples' steps.

        A needless step harms more than a short one. With roots, units that look alike, of which a
        share p should move, each get p^2 of the step and not p.
        """
        updates = min(len(inputs) // 10 + 1, MOST_UPDATES)
        optimizer = torch.optim.AdamW(self.parameters(), 0.02, weight_decay=0.01)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)
        for batch in torch.randint(len(inputs), (updates, BATCH_SIZE), device=inputs.device):
            logits, wanted = self._logits(inputs[batch]), steps[batch].sqrt()
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, wanted).backward()
            optimizer.step()
            schedule.step()
        return self.requires_grad_(False)
