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
        self.temperature = Temperatures.restore(calibration).temperature["class"]
        self.usual = calibration["expected/class"]
        """The mean prediction on the source."""
        self.restart()

    def restart(self) -> None:
        """Forget the images so far."""
        self.predictions = self.usual.new_zeros(0, 2, len(self.usual))
        """For the latest scenes: the corrected network's, and the original's."""
        self.share = 0.0
        """The original's, in the latest answers."""

    def apply(
        self, corrected: Logits, original: Logits, new_scene: np.ndarray, blame: float
    ) -> Logits:
        """A weighted mean. The share `blame` of what survives may be a bias that is left."""
        if len(firsts := np.flatnonzero(new_scene)):
            both = torch.stack([corrected["class"], original["class"]], 1)[firsts]
            latest = (both / self.temperature).softmax(2)
            self.predictions = torch.cat([self.predictions, latest])[-2 * WINDOW :]
            self.share = min(LARGEST_SHARE * min(self._support() / SURVIVAL, 1), 1 - blame)
        return {head: scores.lerp(original[head], self.share) for head, scores in corrected.items()}

    def _support(self) -> float:
        """The share of the original's leaning that survives, times the variety of its answers.

        An original that gives every image one answer has nothing to add but its bias.
        """
        means = self.predictions.mean(0)
        corrected, original = means - self.usual
        survival = corrected @ original / (original @ original).clamp_min(1e-12)
        variety = (1 - means[1] @ means[1]) / (1 - self.usual @ self.usual).clamp_min(1e-3)
        return (survival.clamp_min(0) * variety.clamp(0, 1)).item()

    @torch.no_grad()
    def fold_into(self, model: Model, original: Model) -> Model:
        """One network cannot hold both. Its weights go that share of the way back instead."""
        own = model.state_dict()
        for name, tensor in original.state_dict().items():
            # Only those that changed: a mask's infinities would become NaN.
            if tensor.is_floating_point() and not tensor.equal(own[name]):
                own[name].lerp_(tensor, self.share)
        return model

    def state_dict(self) -> dict[str, Any]:
        """What the segment has changed."""
        return {"predictions": self.predictions.clone(), "share": self.share}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.predictions, self.share = state["predictions"], state["share"]
