"""Mix the original's answers back in, as far as its leaning to some classes survives correction.

A shift biases a model towards some classes, and correcting the network removes that. But where a
stream has only a few classes, it also removes some of a leaning that was right. What is left of
the leaning tells the two apart.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo import Logits, Model
from zoo_builtin.methods.auto.objective import WINDOW
from zoo_builtin.stats.label_statistics import Temperatures

FEW_CLASSES = 16
"""With more effective classes than this, the mix hardly moves the moments that are corrected."""
LARGEST_SHARE = 1 / 2
"""The corrected network tells the classes apart better, so the original never counts for more."""
SURVIVAL = 1 / 4
"""So much of a leaning must survive for that share. Of a pure bias, less usually does."""


class Hedge:
    """Follows one segment."""

    def __init__(self, calibration: Mapping[str, Tensor]) -> None:
        self.temperatures = Temperatures.restore(calibration)
        self.usual = calibration["expected/class"]
        """The mean prediction on the source."""
        self.restart()

    def restart(self) -> None:
        """Forget the images so far."""
        self.leanings = self.usual.new_zeros(0, 2, len(self.usual))
        """For the latest scenes: the corrected and the original prediction, less the usual one."""
        self.share = 0.0
        """The original's, in the latest answers."""

    def apply(
        self, corrected: Logits, original: Logits, new_scene: np.ndarray, blame: float
    ) -> Logits:
        """The logits of the mixture of both networks' calibrated probabilities.

        The share `blame` of what survives may be a bias that the correction left.
        """
        new, old = map(self.temperatures.log_probabilities, (corrected, original))
        both = torch.stack([new["class"], old["class"]], 1)[np.flatnonzero(new_scene)]
        self.leanings = torch.cat([self.leanings, both.exp() - self.usual])[-2 * WINDOW :]
        self.share = min(LARGEST_SHARE * min(self._survived() / SURVIVAL, 1), 1 - blame)
        share = self.usual.new_tensor(self.share)
        return {
            head: temperature * (new[head] + (1 - share).log()).logaddexp(old[head] + share.log())
            for head, temperature in self.temperatures.temperature.items()
        }

    def _survived(self) -> float:
        """The corrected leaning's projection on the original one, as a share of that."""
        corrected, original = self.leanings.sum(0)
        return max((corrected @ original / (original @ original).clamp_min(1e-12)).item(), 0)

    @torch.no_grad()
    def fold_into(self, model: Model, original: Model) -> Model:
        """One network cannot hold a mixture. Its weights go that share of the way back instead."""
        own = model.state_dict()
        for name, tensor in original.state_dict().items():
            if tensor.is_floating_point():
                own[name].lerp_(tensor, self.share)
        return model

    def state_dict(self) -> dict[str, Any]:
        """What the segment has changed."""
        return {"leanings": self.leanings.clone(), "share": self.share}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.leanings, self.share = state["leanings"], state["share"]
