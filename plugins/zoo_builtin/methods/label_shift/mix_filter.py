"""Track the label distribution of a stream.

A temperature, fitted on validation images, calibrates the model. An image's likelihood l(c) under
class c is then the model's probability for c over a baseline u(c): the mean prediction that no
change of labels would give. Classes that the source lacks keep their probabilities.

Whatever the baseline gets wrong passes for another mix, and reweighting then strengthens the
model's errors. So u starts as the mean prediction on training images, and moves towards the
stream's own mean as far as errors could explain the difference. On images like the source's, that
is a distance (in total variation) of `ERROR_SHARE` of the model's error rate, plus u's sampling
error. On changed images the errors are unknown and u moves all the way. A steady bias then does
nothing, and only changes of the mix along the stream count. A method that has corrected the model
for those images says what share of the difference may still be a bias, and u moves only that far.

A hidden Markov model runs over experts, each of which is a label distribution: the baseline;
hypotheses of when the distribution last changed; and earlier hypotheses that held most of the
weight for `maturity` images, which are remembered and go on learning whenever they return.

An expert with soft class counts n has the distribution q = (n + a u) / (sum(n) + a), where a is
`concentration`. Each image multiplies its weight by sum(q l), and adds its posterior, which is
proportional to q l, to n. All experts but the source's pay a penalty for each image. The prediction
is the experts' weighted mean posterior, and with `look_ahead` a backward pass lets the later images
of the batch count too. Each head has a filter of its own. It runs on the CPU.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor

from zoo import Logits, Method, Model, Source
from zoo_builtin.stats.label_statistics import FLOOR, Temperatures
from zoo_builtin.stats.mix_experts import forward_backward
from zoo_builtin.stats.stored import flattened, group_of

Chance = Annotated[float, Field(gt=0, lt=1)]

CHANGE_POINTS = 16
"""How many hypotheses are kept of when the mix last changed."""
UNIFORM_SHARE = 0.02
"""The baseline gets this share of a uniform mix, so that no rare class is overrated."""
TRAINING_IMAGES = 2000
"""At most this many give the baseline."""
ERROR_SHARE = 0.25
"""Of a model's errors on images like the source's, this share may lean one way."""
HORIZON = 2000
"""The stream's mean prediction is that of about this many of its latest images."""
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
    """For each head: its temperature, training mix, baseline, and how far that may be wrong.

    The baseline comes from training images, as only those are sure to have the training mix and
    every kind of each class. It reads no labels, so the model's own answers serve as well.
    """
    temperatures, mixes, expected, slack = Temperatures.of(source.validation), {}, {}, {}
    held_out = temperatures.log_probabilities(source.validation.batch.logits)
    train = temperatures.log_probabilities(source.train[:TRAINING_IMAGES].batch.logits)
    for head, log_p in train.items():
        labels = source.train.labels[head]
        mixes[head] = labels.bincount(minlength=log_p.shape[1]) / len(labels)
        known = mixes[head] > 0
        p = _among(known, log_p)
        expected[head] = _smoothed(known, p.mean(0))
        error_rate = 1 - _among(known, held_out[head]).amax(1).mean()
        sampling_error = (p.var(0, correction=0) / len(p)).sqrt().sum() / 2
        slack[head] = ERROR_SHARE * error_rate + sampling_error
    return temperatures.stored() | flattened(source_mix=mixes, expected=expected, slack=slack)


@dataclass
class Baseline:
    """The mean prediction that one head would give if the labels had the source's mix."""

    source: np.ndarray
    slack: float
    """How far it may be from `source`, in total variation, while the images are unchanged."""
    stream: np.ndarray
    """The running mean of the stream's predictions."""
    images: int = 0
    """How many that has had since the images last changed."""
    is_changed: bool = False
    blame: float = 1
    """On changed images, the share of the way from `source` to `stream` that may be a bias."""

    def now(self) -> np.ndarray:
        """For the next image."""
        distance = np.abs(self.stream - self.source).sum() / 2
        share = self.blame if self.is_changed else min(self.slack / max(distance, FLOOR), 1)
        return self.source + share * (self.stream - self.source)

    def follow(self, predictions: np.ndarray, concentration: float) -> np.ndarray:
        """For each of the next images, from those before it. `source` counts as a new mix does."""
        baselines = np.empty_like(predictions)
        for place, prediction in enumerate(predictions):
            baselines[place] = self.now()
            self.images += 1
            rate = 1 / min(self.images + concentration, HORIZON)
            self.stream = self.stream + rate * (prediction - self.stream)
        return baselines


class MixFilter:
    """A Bayesian filter over mixes, or *experts*: the source's, remembered ones, and new ones."""

    def __init__(self, options: MixFiltering, calibration: Mapping[str, Tensor]) -> None:
        self.options, self.statistics = options, Temperatures.restore(calibration)
        self.source_mix = group_of(calibration, "source_mix")
        self.baselines: dict[str, Baseline] = {}
        for head, expected in group_of(calibration, "expected").items():
            source = expected.cpu().double().numpy()
            self.baselines[head] = Baseline(source, calibration[f"slack/{head}"].item(), source)
        self.experts: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """For each head, the experts' class counts and their weights."""

    def restart(self, *, is_changed: bool) -> None:
        """The images now look different: unlike the source's, or like them again.

        Other images bring other errors, so the stream's mean prediction begins anew.
        """
        for baseline in self.baselines.values():
            baseline.stream, baseline.images, baseline.is_changed = baseline.source, 0, is_changed

    def update(self, logits: Logits, penalty: float = 0, blame: float = 1) -> tuple[Logits, Tensor]:
        """The next images' log-posteriors, and the chance for each that the classes' mix shifted.

        Another mix must explain each image better by `penalty` nats to be preferred to the
        source's. Until it is, it changes no answer. A `blame` below 1 is for a corrected model:
        see `Baseline`. Its images are new, so the source's mix is then as fleeting as any other.
        """
        options, posteriors, shifted = self.options, {}, {}
        for head, log_p in self.statistics.log_probabilities(logits).items():
            if head not in self.experts:
                count = 1 + options.memory + CHANGE_POINTS
                self.experts[head] = np.zeros((count, log_p.shape[1])), np.eye(1, count)[0]
            known, scores = self.source_mix[head].cpu() > 0, log_p.cpu().double()
            own = _among(known, scores)
            self.baselines[head].blame = blame
            prior = self.baselines[head].follow(
                _smoothed(known, own).numpy(), options.concentration
            )
            mixed, shifted[head] = forward_backward(
                own.numpy() / prior,
                prior,
                *self.experts[head],
                memory=options.memory,
                concentration=options.concentration,
                hazard=options.hazard,
                onset=options.hazard if blame < 1 else options.onset,
                maturity=options.maturity,
                penalty=max(penalty, LEAST_PENALTY),
                look_ahead=options.look_ahead,
            )
            overturns = mixed.argmax(1) != own.numpy().argmax(1)
            mixed = np.where((overturns & (shifted[head] < 0.5))[:, None], own.numpy(), mixed)
            others = scores.exp() * ~known
            p = torch.from_numpy(mixed) * (scores.exp() * known).sum(1, keepdim=True) + others
            posteriors[head] = p.float().clamp_min(1e-30).log().to(log_p)
        return posteriors, posteriors["class"].new_tensor(shifted["class"])

    def fold_into(self, model: Model) -> Model:
        """Build the temperatures, and the mix that it now believes in, into the model's heads."""
        offsets = {}
        for head, (counts, weights) in self.experts.items():
            prior, known = self.baselines[head].now(), self.source_mix[head] > 0
            mixes = counts + self.options.concentration * prior
            mix = weights @ (mixes / mixes.sum(1, keepdims=True))
            if weights[0] < 0.5:
                offsets[head] = self.source_mix[head].new_tensor(np.log(mix / prior)) * known
        return self.statistics.fold_into(model, offsets)

    def state_dict(self) -> dict[str, list[Tensor]]:
        """For each head that has met images: its experts, then its baseline."""
        state = {}
        for head, experts in self.experts.items():
            own = self.baselines[head]
            baseline = own.stream, own.images, own.is_changed, np.array(own.blame)
            state[head] = list(map(torch.tensor, (*experts, *baseline)))
        return state

    def load_state_dict(self, state: Mapping[str, list[Tensor]]) -> None:
        """The inverse of `state_dict`. Earlier releases stored only the experts."""
        self.restart(is_changed=False)
        for head, (counts, weights, *baseline) in state.items():
            self.experts[head] = counts.cpu().numpy(), weights.cpu().numpy()
            if baseline:
                own, (stream, images, is_changed, blame) = self.baselines[head], baseline
                own.stream = stream.cpu().numpy()
                own.images, own.is_changed, own.blame = int(images), bool(is_changed), float(blame)


def _among(known: Tensor, logits: Tensor) -> Tensor:
    """Probabilities, given that the class is one of these."""
    return logits.masked_fill(~known, -torch.inf).softmax(1)


def _smoothed(known: Tensor, p: Tensor) -> Tensor:
    """With a share of the uniform mix of these classes, and no zero."""
    return p.lerp(known.to(p) / known.sum(), UNIFORM_SHARE).clamp_min(FLOOR**2)
