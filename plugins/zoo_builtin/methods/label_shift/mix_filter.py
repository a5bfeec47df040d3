"""Track which mix of labels is arriving now."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn.functional import one_hot

from zoo import Logits, Model, Source
from zoo_builtin.methods.label_shift.base import FLOOR, Reweighted

Chance = Annotated[float, Field(gt=0, lt=1)]
Experts = dict[str, tuple[np.ndarray, np.ndarray]]
"""For each head, the experts' counts and weights."""

GUESSES = 16
"""How many guesses are kept at when the mix last changed."""
EVEN = 0.02
"""The source's mix gets this share of an even one, so that rare classes are not overrated."""
SCARCE, STAND_INS = 5, 512
"""With fewer validation images than this for each class, this many training images help out."""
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
        validation, train = source.validation, source.train[:STAND_INS]
        is_scarce = len(validation) < SCARCE * len(source.train.labels["class"].unique())
        answers = [model(part.images) for part in train.batch.split(64)] if is_scarce else []
        for head, logits in validation.batch.logits.items():
            labels, classes = source.train.labels[head], logits.shape[1]
            seen = stored[f"mix/{head}"] = labels.bincount(minlength=classes) / len(labels)
            known, divisor = seen > 0, stored[f"temperature/{head}"]
            # Each class gets one more validation image: a sure one, or its mean training image.
            extra = torch.eye(classes, device=seen.device)
            if answers:
                own = torch.cat([answer[head] for answer in answers]) / divisor
                extra = _sums(known, own, train.labels[head]) + FLOOR * extra
            joint = _sums(known, logits / divisor, validation.labels[head]) + extra / extra.sum(0)
            # What it predicts on average under that mix. Against the labels' own frequencies,
            # any bias of the model would pass for a shift.
            usual = (joint / joint.sum(0) @ seen).lerp(known / known.sum(), EVEN)
            stored[f"usual/{head}"] = usual.clamp_min(FLOOR**2)
        return stored

    def start(self) -> None:
        super().start()
        self.experts: Experts = {}

    def filtered(self, logits: Logits, experts: Experts, toll: float = 0) -> tuple[Logits, Tensor]:
        """The next images' log-posteriors, and the chance for each that the classes' mix shifted.

        Another mix must explain each image better by `toll` nats to be preferred to the source's.
        Classes that the source lacks have no usual share to depart from, and keep their chances.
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
            known, scores = self.calibration[f"mix/{head}"].cpu() > 0, log_p.cpu().double()
            ratios = _among(known, scores).numpy() / prior
            mixed, shifted[head] = follow(ratios, prior, *experts[head], *settings)
            others = scores.exp() * ~known
            p = torch.from_numpy(mixed) * (scores.exp() * known).sum(1, keepdim=True) + others
            posteriors[head] = p.float().clamp_min(1e-30).log().to(log_p)
        return posteriors, posteriors["class"].new_tensor(shifted["class"])

    def folded(self, model: Model) -> Model:
        """With the mix that it now believes in."""
        for head, (counts, weights) in self.experts.items():
            prior = self.calibration[f"usual/{head}"]
            mixes = counts + self.concentration * prior.cpu().numpy()
            mix = weights @ (mixes / mixes.sum(1, keepdims=True))
            known = self.calibration[f"mix/{head}"] > 0
            self.offsets[head] = (prior.new_tensor(mix) / prior).log() * known
        return super().folded(model)


def _among(known: Tensor, logits: Tensor) -> Tensor:
    """Probabilities, given that the class is one of these."""
    return logits.masked_fill(~known, -torch.inf).softmax(1)


def _sums(known: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """In each class's column, the sum of its images' probabilities."""
    return _among(known, logits).T @ one_hot(labels, len(known)).to(logits)
