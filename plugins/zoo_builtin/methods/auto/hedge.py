"""Mix the original's answers back in, as far as they may be as good as the corrected network's.

Among many classes, they are if they tell the images apart about as well: the shift then cost
little, and correcting has mostly added errors of its own. Where a stream has only a few classes,
correcting removes not only a shift's bias towards some, but also some of a leaning that was right.
What is left of the leaning tells the two apart.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo import Logits, Model
from zoo_builtin.methods.auto.objective import WINDOW, mutual_information
from zoo_builtin.stats.label_statistics import Temperatures

FEW_CLASSES = 16
"""With more effective classes than this, the mix hardly moves the moments that are corrected."""
LARGEST_SHARE = 1 / 2
"""The corrected network tells the classes apart better, so the original never counts for more."""
SURVIVAL = 1 / 4
"""So much of a leaning must survive for that share. Of a pure bias, less usually does."""
LEAST_INFORMATION = 0.8
"""Of the corrected answers' information. With less, the original only holds them back."""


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

    @property
    def original_keeps_up(self) -> bool:
        """Whether its answers have been nearly as informative, or are too few to tell."""
        return len(self.predictions) < WINDOW or self._parity() > 0

    def apply(
        self,
        corrected: Logits,
        original: Logits,
        new_scene: np.ndarray,
        blame: float,
        *,
        has_few_classes: bool = True,
    ) -> Logits:
        """A weighted mean. The share `blame` of what survives may be a bias that is left."""
        if len(firsts := np.flatnonzero(new_scene)):
            both = torch.stack([corrected["class"], original["class"]], 1)[firsts]
            latest = (both / self.temperature).softmax(2)
            self.predictions = torch.cat([self.predictions, latest])[-2 * WINDOW :]
            merit = self._support() / SURVIVAL if has_few_classes else self._parity()
            self.share = min(LARGEST_SHARE * min(merit, 1), 1 - blame)
        return {head: scores.lerp(original[head], self.share) for head, scores in corrected.items()}

    def _parity(self) -> float:
        """0 up to LEAST_INFORMATION, and 1 where the two networks' answers carry the same."""
        corrected, original = map(mutual_information, self.predictions.unbind(1))
        ratio = (original / corrected.clamp_min(1e-3)).item()
        return max((ratio - LEAST_INFORMATION) / (1 - LEAST_INFORMATION), 0)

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
