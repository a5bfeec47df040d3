"""Mix the original's answers back in, as far as they may be as good as the corrected network's.

They may be for two reasons. If they tell the images apart about as well, the shift cost little,
and correcting has mostly added errors of its own. And where a stream has only a few classes,
correcting removes not only a shift's bias towards some, but also some of a leaning that was right.
The corrected features then lie farther from the source's than their answers' mix accounts for. So
the original gets as much say as correcting has left of the features' surprise.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo import Logits, Model
from zoo_builtin.methods.auto.objective import (
    WINDOW,
    answer_shares,
    effective_classes,
    feature_surprise,
    mutual_information,
)
from zoo_builtin.methods.auto.reference import UnitReference
from zoo_builtin.stats.label_statistics import Temperatures

FEW_CLASSES = 16
"""With more effective classes than this, the mix hardly moves the moments that are corrected."""
LEAST_INFORMATION = 0.8
"""Of the corrected answers' information. With less, the original only holds them back."""


class Hedge:
    """Follows one segment."""

    def __init__(self, calibration: Mapping[str, Tensor]) -> None:
        self.temperature = Temperatures.restore(calibration).temperature["class"]
        self.usual = calibration["expected/class"]
        """The mean prediction on the source."""
        self.reference = UnitReference.restore(calibration)
        self.restart()

    def restart(self) -> None:
        """Forget the images so far."""
        self.logits = self.usual.new_zeros(0, 2, len(self.usual))
        """For the latest scenes: the corrected network's, and the original's."""
        self.features = self.usual.new_zeros(0)
        """The original's, for the last WINDOW of them."""
        self.share = 0.0
        """The original's, in the latest answers."""

    def needs_original(self, answers: Tensor) -> bool:
        """Whether it may get a share, given the corrected network's latest logits."""
        return len(self.logits) < WINDOW or self._parity() > 0 or _narrowness(answers) > 0

    def observe(
        self, corrected: Logits, original: Logits, features: Tensor, new_scene: np.ndarray
    ) -> None:
        """Take in both networks' answers to the next images, and the original's features."""
        firsts = np.flatnonzero(new_scene)
        both = torch.stack([corrected["class"], original["class"]], 1)[firsts]
        self.logits = torch.cat([self.logits, both])[-2 * WINDOW :]
        self.features = torch.cat([self.features, features[firsts]])[-WINDOW:]

    def weigh(self, answers: Tensor, surprise: Tensor, blame: float) -> None:
        """Set the share, from the corrected network's latest logits and `feature_surprise`.

        An equal gets a half, but none of the share `blame` that may be a bias.
        """
        if len(self.features) > 1:
            as_equal = min(min(self._parity(), 1) / 2, 1 - blame)
            for_leaning = min(self._variety() * self._surprise_left(surprise), _narrowness(answers))
            self.share = max(as_equal, for_leaning)

    def apply(self, corrected: Logits, original: Logits) -> Logits:
        """Their mean, weighted by the share."""
        return {head: scores.lerp(original[head], self.share) for head, scores in corrected.items()}

    def _surprise_left(self, corrected: Tensor) -> float:
        """Above 1 if correcting has made the features harder to account for."""
        original = feature_surprise(self.features, self.logits[-WINDOW:, 1], self.reference)
        return (corrected / original.clamp_min(1e-6)).item()

    def _variety(self) -> float:
        """Up to 1. An original that gives every image one answer has only its bias to add."""
        mix = self._predictions()[1].mean(0)
        return ((1 - mix @ mix) / (1 - self.usual @ self.usual).clamp_min(1e-3)).clamp(0, 1).item()

    def _predictions(self) -> tuple[Tensor, ...]:
        return (self.logits / self.temperature).softmax(2).unbind(1)

    def _parity(self) -> float:
        """0 up to LEAST_INFORMATION, and 1 where the two networks' answers carry the same."""
        corrected, original = map(mutual_information, self._predictions())
        ratio = (original / corrected.clamp_min(1e-3)).item()
        return max((ratio - LEAST_INFORMATION) / (1 - LEAST_INFORMATION), 0)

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
        return {
            "logits": self.logits.clone(),
            "features": self.features.clone(),
            "share": self.share,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.logits, self.features, self.share = state["logits"], state["features"], state["share"]


def _narrowness(answers: Tensor) -> float:
    """Nearly 1 for logits that name one class, and 0 from FEW_CLASSES on."""
    if not len(answers):
        return 0
    return max(1 - effective_classes(answer_shares(answers)).item() / FEW_CLASSES, 0)
