"""Track the label distribution of a stream.

A temperature, fitted on validation images, calibrates the model. An image's likelihood l(c) under
class c is then the model's probability for c over its usual probability u(c). That is the
validation confusion matrix applied to the training distribution, so the model's own bias does not
pass for a shift. Classes that the source lacks keep their probabilities.

A hidden Markov model runs over experts, each of which is a label distribution: the source's;
hypotheses of when the distribution last changed; and earlier hypotheses that held most of the
weight for `maturity` images, which are remembered and go on learning whenever they return.

An expert with soft class counts n has the distribution q = (n + a u) / (sum(n) + a), where a is
`concentration`. Each image multiplies its weight by sum(q l), and adds its posterior, which is
proportional to q l, to n. All experts but the source's pay a penalty for each image. The prediction
is the experts' weighted mean posterior, and with `look_ahead` a backward pass lets the later images
of the batch count too. Each head has a filter of its own. It runs on the CPU.
"""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn.functional import one_hot

from zoo import Logits, Method, Model, Source
from zoo_builtin.stats.label_statistics import FLOOR, LabelStatistics
from zoo_builtin.stats.mix_experts import forward_backward
from zoo_builtin.stats.stored import flattened, group_of

Chance = Annotated[float, Field(gt=0, lt=1)]

CHANGE_POINTS = 16
"""How many hypotheses are kept of when the mix last changed."""
UNIFORM_SHARE = 0.02
"""The expected prediction gets this share of a uniform one, so that no rare class is overrated."""
FEWEST_VALIDATION_IMAGES = 5
"""With fewer for each class, training images help to make the confusion matrix."""
TRAINING_IMAGES = 512
"""How many then help."""
LEAST_PENALTY = 0.05
"""In nats an image. With none, a long enough stream finds some mix that fits a little better."""


class MixFiltering(Method):
    """The options of a `MixFilter`, for the methods that run one."""

    predicts = "after"

    memory: NonNegativeInt = 16
    """How many earlier mixes it remembers, in case they recur."""
    maturity: PositiveFloat = 12
    """A new mix is remembered once it has lasted this many images."""
    concentration: PositiveFloat = 5
    """Of the Dirichlet prior: a new mix starts as the source's, worth this many images."""
    hazard: Chance = 0.01
    """The chance at each image that a shifted mix gives way to another."""
    onset: Chance = 1e-4
    """The same for the source's mix."""
    look_ahead: bool = True
    """An image's prediction also uses those after it in its batch."""


def calibrate_filter(model: Model, source: Source) -> dict[str, Tensor]:
    """The label statistics, each head's training mix, and its mean prediction under that mix.

    The filter measures shifts against that prediction. Against the labels' own frequencies, any
    bias of the model would pass for a shift.
    """
    validation, train = source.validation, source.train[:TRAINING_IMAGES]
    statistics, mixes, expected = LabelStatistics.of(validation), {}, {}
    present = len(source.train.labels["class"].unique())
    is_scarce = len(validation) < FEWEST_VALIDATION_IMAGES * present
    answers = [model(part.images) for part in train.batch.split(64)] if is_scarce else []
    for head, logits in validation.batch.logits.items():
        labels, classes = source.train.labels[head], logits.shape[1]
        mix = mixes[head] = labels.bincount(minlength=classes) / len(labels)
        known, temperature = mix > 0, statistics.temperature[head]
        # Each class counts one more validation image, so that no column is empty: one that is
        # predicted with certainty or, if images are scarce, the mean of its training images.
        extra = torch.eye(classes, device=mix.device)
        if answers:
            own = torch.cat([answer[head] for answer in answers]) / temperature
            extra = _soft_confusion(known, own, train.labels[head]) + FLOOR * extra
        joint = _soft_confusion(known, logits / temperature, validation.labels[head])
        joint += extra / extra.sum(0)
        prediction = (joint / joint.sum(0) @ mix).lerp(known / known.sum(), UNIFORM_SHARE)
        expected[head] = prediction.clamp_min(FLOOR**2)
    return statistics.stored() | flattened(source_mix=mixes, expected=expected)


class MixFilter:
    """A Bayesian filter over mixes, or *experts*: the source's, remembered ones, and new ones."""

    def __init__(self, options: MixFiltering, calibration: Mapping[str, Tensor]) -> None:
        self.options, self.statistics = options, LabelStatistics.restore(calibration)
        self.source_mix = group_of(calibration, "source_mix")
        self.expected = group_of(calibration, "expected")
        self.experts: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """For each head, the experts' class counts and their weights."""

    def update(self, logits: Logits, penalty: float = 0) -> tuple[Logits, Tensor]:
        """The next images' log-posteriors, and the chance for each that the classes' mix shifted.

        Another mix must explain each image better by `penalty` nats to be preferred to the
        source's. Classes that the source lacks keep their probabilities.
        """
        options, posteriors, shifted = self.options, {}, {}
        for head, log_p in self.statistics.log_probabilities(logits).items():
            prior = self.expected[head].cpu().double().numpy()
            if head not in self.experts:
                count = 1 + options.memory + CHANGE_POINTS
                self.experts[head] = np.zeros((count, len(prior))), np.eye(1, count)[0]
            known, scores = self.source_mix[head].cpu() > 0, log_p.cpu().double()
            likelihoods = _among(known, scores).numpy() / prior
            mixed, shifted[head] = forward_backward(
                likelihoods,
                prior,
                *self.experts[head],
                memory=options.memory,
                concentration=options.concentration,
                hazard=options.hazard,
                onset=options.onset,
                maturity=options.maturity,
                penalty=max(penalty, LEAST_PENALTY),
                look_ahead=options.look_ahead,
            )
            others = scores.exp() * ~known
            p = torch.from_numpy(mixed) * (scores.exp() * known).sum(1, keepdim=True) + others
            posteriors[head] = p.float().clamp_min(1e-30).log().to(log_p)
        return posteriors, posteriors["class"].new_tensor(shifted["class"])

    def fold_into(self, model: Model) -> Model:
        """Build the temperatures, and the mix that it now believes in, into the model's heads."""
        offsets = {}
        for head, (counts, weights) in self.experts.items():
            prior = self.expected[head]
            mixes = counts + self.options.concentration * prior.cpu().numpy()
            mix = weights @ (mixes / mixes.sum(1, keepdims=True))
            offsets[head] = (prior.new_tensor(mix) / prior).log() * (self.source_mix[head] > 0)
        return self.statistics.fold_into(model, offsets)

    def state_dict(self) -> dict[str, list[Tensor]]:
        """The experts, as tensors."""
        return {head: list(map(torch.tensor, own)) for head, own in self.experts.items()}

    def load_state_dict(self, state: Mapping[str, list[Tensor]]) -> None:
        """The inverse of `state_dict`."""
        for head, (counts, weights) in state.items():
            self.experts[head] = counts.cpu().numpy(), weights.cpu().numpy()


def _among(known: Tensor, logits: Tensor) -> Tensor:
    """Probabilities, given that the class is one of these."""
    return logits.masked_fill(~known, -torch.inf).softmax(1)


def _soft_confusion(known: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """In each class's column, the sum of its images' probabilities."""
    return _among(known, logits).T @ one_hot(labels, len(known)).to(logits)
