"""`prior_filter`'s work inside `auto`, where a video's scene counts as one image."""

from collections.abc import Mapping
from math import log
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo import Logits
from zoo_builtin.methods.auto.objective import WINDOW
from zoo_builtin.methods.label_shift.mix_filter import MixFilter, MixFiltering

LEAST_LOG_PROBABILITY = log(1e-30)
"""The filter's own floor."""


class Reweighting:
    """A repeated frame is no evidence of the mix, and gets the weights that its scene got."""

    def __init__(
        self, options: MixFiltering, calibration: Mapping[str, Tensor], toll: float
    ) -> None:
        self.filter, self.toll = MixFilter(options, calibration), toll
        self.offsets: Logits = {}
        """What the filter added to the latest scene's log-probabilities."""
        self.has_other_mix = False
        self.since_repeat = WINDOW
        """How many images have come since the last repeated frame."""

    def apply(
        self, logits: Logits, new_scene: np.ndarray, blame: float
    ) -> tuple[Logits, np.ndarray]:
        """The next images' log-posteriors, and for each whether it comes from another mix.

        If the images have changed, the share `blame` of a steady leaning is taken for a bias.
        """
        firsts, repeats = np.flatnonzero(new_scene), np.flatnonzero(~new_scene)
        last_repeat = repeats[-1] if len(repeats) else -1 - self.since_repeat
        self.since_repeat = int(len(new_scene) - 1 - last_repeat)
        calibrated = {
            head: log_p.clamp_min(LEAST_LOG_PROBABILITY)
            for head, log_p in self.filter.statistics.log_probabilities(logits).items()
        }
        # These have a row for each scene, after one for the scene that the last batch ended with.
        offsets = {
            h: self.offsets.get(h, torch.zeros_like(z[0]))[None] for h, z in calibrated.items()
        }
        other_mix = np.array([self.has_other_mix])
        if len(firsts):
            penalty = self.toll if self.since_repeat < WINDOW else 0
            posteriors, chances = self.filter.update(
                {h: z[firsts] for h, z in logits.items()}, penalty, blame
            )
            for head, log_p in calibrated.items():
                offsets[head] = torch.cat([offsets[head], posteriors[head] - log_p[firsts]])
            other_mix = np.append(other_mix, chances.cpu().numpy() > 0.5)
        self.offsets = {head: rows[-1].clone() for head, rows in offsets.items()}
        self.has_other_mix, scene = bool(other_mix[-1]), new_scene.cumsum()
        return {h: log_p + offsets[h][scene] for h, log_p in calibrated.items()}, other_mix[scene]

    def state_dict(self) -> dict[str, Any]:
        """What the stream has changed."""
        return {
            "experts": self.filter.state_dict(),
            "offsets": self.offsets,
            "other_mix": self.has_other_mix,
            "since_repeat": self.since_repeat,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.filter.load_state_dict(state["experts"])
        self.offsets, self.has_other_mix = state["offsets"], state["other_mix"]
        self.since_repeat = state["since_repeat"]
