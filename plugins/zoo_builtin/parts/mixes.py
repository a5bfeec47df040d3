"""Track which mix of labels is arriving now."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor

from zoo import Logits, Model, Source
from zoo_builtin.parts.priors import Reweighted

Chance = Annotated[float, Field(gt=0, lt=1)]
Experts = dict[str, tuple[np.ndarray, np.ndarray]]
"""For each head, the experts' counts and weights."""

GUESSES = 16
"""How many guesses are kept at when the mix last changed."""
EVEN = 0.02
"""The source's mix gets this share of an even one, so that rare classes are not overrated."""
TOLL = 0.05
"""The least toll. Without one, a long enough stream finds some mix that fits a little better."""


class Filtering(Reweighted):
    """A Bayesian filter over mixes: the source's, remembered ones, and new ones."""

    predicts = "after"

    memory: NonNegativeInt = 16
    """How many earlier mixes it remembers, in case they recur."""
    maturity: PositiveFloat = 12
    """A new mix is remembered once it has lasted this many images."""
    concentration: PositiveFloat = 5
    """A new mix starts as the source's, which counts as this many images."""
    hazard: Chance = 0.01
    """The chance at each image that a shifted mix gives way to another."""
    onset: Chance = 1e-4
    """The same for the source's mix."""
    look_ahead: bool = True
    """An image's prediction also uses those after it in its batch."""

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        stored = super().calibrate(model, source)
        for head, labels in source.train.labels.items():
            seen = labels.bincount(minlength=len(model.classes[head])) / len(labels)
            stored[f"mix/{head}"] = seen
            # What it predicts on average under that mix. Against the labels' own frequencies,
            # any bias of the model would pass for a shift.
            joint = stored[f"confusion/{head}"] * len(source.validation)
            joint = joint + torch.eye(len(seen), device=seen.device)
            stored[f"usual/{head}"] = (1 - EVEN) * (joint / joint.sum(0)) @ seen + EVEN / len(seen)
        return stored

    def start(self) -> None:
        super().start()
        self.experts: Experts = {}

    def filtered(self, logits: Logits, experts: Experts, toll: float = 0) -> tuple[Logits, Tensor]:
        """The next images' log-posteriors, and the chance for each that the classes' mix shifted.

        Another mix must explain each image better by `toll` nats to be preferred to the source's.
        """
        from zoo_builtin.kernels.mixes_numba import follow

        posteriors, shifted = {}, {}
        numbers = (self.concentration, self.hazard, self.onset, self.maturity, max(toll, TOLL))
        settings = (self.memory, *map(float, numbers), self.look_ahead)
        for head, log_p in self.calibrated(logits).items():
            prior = self.calibration[f"usual/{head}"].cpu().double().numpy()
            if head not in experts:
                count = 1 + self.memory + GUESSES
                experts[head] = np.zeros((count, len(prior))), np.eye(1, count)[0]
            ratios = log_p.cpu().double().exp().numpy() / prior
            mixed, shifted[head] = follow(ratios, prior, *experts[head], *settings)
            posteriors[head] = torch.from_numpy(mixed).float().clamp_min(1e-30).log().to(log_p)
        return posteriors, posteriors["class"].new_tensor(shifted["class"])

    def folded(self, model: Model) -> Model:
        """With the mix that it now believes in."""
        for head, (counts, weights) in self.experts.items():
            prior = self.calibration[f"usual/{head}"]
            mixes = counts + self.concentration * prior.cpu().numpy()
            mix = weights @ (mixes / mixes.sum(1, keepdims=True))
            self.offsets[head] = (prior.new_tensor(mix) / prior).log()
        return super().folded(model)
