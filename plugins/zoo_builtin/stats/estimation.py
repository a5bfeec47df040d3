"""Accuracy without labels. `docs/evaluate.md` has the formulas and the results.

The constants that are called fitted were chosen on the development half of `benchmarks/pairs.py`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import hypot, sqrt
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from zoo import Model
from zoo_builtin.stats.baseline import Baseline
from zoo_builtin.stats.beliefs import UsualMix, chances, infer
from zoo_builtin.stats.class_geometry import ClassGeometry, variance
from zoo_builtin.stats.clusters import centred, embed, relabel, standardised
from zoo_builtin.stats.familiarity import Familiarity
from zoo_builtin.stats.second_view import agreement, consistency, second_logits

EVEN_OFFSET = 0.3
"""Fitted. At this offset, in units of the images' own spread, a bias and a mix are as likely."""
VIEW_WEIGHT = 0.6
"""Fitted: the share of an adapted model's signs of doubt that is lost accuracy."""
FAINT_ERROR = 0.22
"""Fitted: the deviation of an estimate under the greatest shift, if no class shows at all."""
CALIBRATION_WORTH = 400
"""Fitted: even with no shift, confidence errs by as much as a sample of so many labels."""
SHIFT_ERROR = 0.11
"""Fitted: the deviation of an estimate for an adapted model, under the greatest shift."""
ALLOWANCE = 0.3
"""Fitted: by so much a model's beliefs favour its own answer, where a method changed it."""
OTHER_MIX = 0.1
"""Fitted: answers this far from the usual mix, beyond chance, get no credit for clusters."""
AGREEMENT_WEIGHT = 2 / 3
"""Fitted: the share of a gain that rests on two views' agreement, where none of that is chance."""
MOST_CHANCE = 0.1
"""Fitted: if answers agree so often by chance, a wrong one repeats too easily for that to count."""
GAIN_ERROR = 0.15
"""Fitted: the deviation of a gain among many classes, as a share of the answers that changed."""
BLIND_ERROR = 0.1
"""Fitted: the deviation of an estimate that no label has anchored."""
TRAINING_GAP = 0.03
"""Assumed: by this share a model is less accurate on new images than on those that trained it."""
CLUSTERED_IMAGES = 2500
IMAGES_A_CLUSTER = 12
"""With fewer for each class that is answered, clusters are weak evidence."""
Z = 1.645


class Estimate(NamedTuple):
    """Of the accuracy of some answers, with its deviation."""

    accuracy: float
    error: float
    answers: Tensor
    beliefs: Tensor
    """(N, classes): the chance that each image shows each class."""


@dataclass(frozen=True)
class Anchor:
    """The model's accuracy on its reference's images, and the deviation of that figure."""

    accuracy: float
    error: float

    @classmethod
    def of(cls, model: Model, baseline: Baseline) -> Self | None:
        """None if neither labels nor `zoo adapt` have given one."""
        known = model.reference
        if known and known.written_by == "adapt":  # Its confidence on those images was trained.
            if known.accuracy is None:
                return None
            accuracy, low, high = known.accuracy
            return cls(accuracy, (high - low) / (2 * Z))
        if baseline.labels_are_answers:
            return None
        right, count = baseline.hits.tolist()
        accuracy = (right + 0.5) / (count + 1)
        error = sqrt(accuracy * (1 - accuracy) / count)
        if baseline.is_held_out:
            return cls(accuracy, error)
        return cls((1 - TRAINING_GAP) * accuracy, hypot(error, TRAINING_GAP))


@dataclass(frozen=True)
class Evidence:
    """A model's features and logits for a target, beside its reference."""

    model: Model
    seen: Familiarity
    """It has observed the same images."""
    features: Tensor
    logits: Tensor

    @property
    def geometry(self) -> ClassGeometry:
        """Of the reference."""
        return self.seen.geometry

    @property
    def baseline(self) -> Baseline:
        """Of the reference."""
        return self.seen.baseline

    @cached_property
    def offset(self) -> float:
        """How far the features have moved in a way that no mix of classes explains."""
        distance = self.geometry.offset(self._points, self.logits.argmax(1))
        return distance / sqrt(self.baseline.variance)

    @cached_property
    def usual_mix(self) -> UsualMix:
        """Of the answers."""
        return UsualMix(self.baseline.answer_counts, len(self.logits))

    @cached_property
    def own(self) -> Estimate:
        """Of the model's own answers: by its confidence and, under a shift, a second opinion."""
        answers, beliefs = self.logits.argmax(1), self._beliefs(self._shift**2)
        accuracy, doubt = chances(beliefs, answers).mean().item(), 0.0
        if self._shift:  # Confidence survives some shifts that the answers do not.
            second, stake = self._second_opinion(answers)
            accuracy = min(max(accuracy + self._shift * (second - accuracy), 0), 1)
            doubt = self._shift * hypot(stake / 2, FAINT_ERROR * max(1 - self.seen.structure, 0))
        return Estimate(accuracy, hypot(self._error(accuracy), doubt), answers, beliefs)

    def of_method(self, logits: Tensor, adapted: Model | None, *, counts_views: bool) -> Estimate:
        """Of the answers of a method that adapted to these images, and whose model this may be.

        It may have trained its features' moments and its confidence, so only a fall in that counts.
        The more the shift has harmed the original, the less its dissent can say. Under a shift, the
        gain is the mean of that estimate's and of the one that the restored images show. Neither
        can see a model surpass its reference. The agreement of two views can, if it `counts_views`.
        """
        own, answers, anchor = self.own, logits.argmax(1), self.anchor.accuracy
        loss = min(own.accuracy / anchor, 1) * self._dissent(answers)
        second = None
        if adapted is not None and (self._shift or counts_views):
            second = self._second_view(adapted)
            temperature, _ = self.baseline.calibrated(anchor)
            unsure = max(anchor - (logits / temperature).softmax(1).amax(1).mean().item(), 0)
            loss = VIEW_WEIGHT * (loss + unsure + self._wavering(logits, second))
        surplus = self.usual_mix.excess(answers) - self.usual_mix.excess(own.beliefs.argmax(1))
        afresh = (anchor - loss) * (1 - max(surplus, 0))
        gain = (1 - self._shift) * believed_gain(own, answers, min(self._shift / EVEN_OFFSET, 1))
        gain += self._shift * (afresh - own.accuracy)
        if self._shift:
            gain = (gain + self._restored_gain(answers)) / 2
        changed = (answers != own.answers).float().mean().item()
        if adapted is not None and self._shift:
            gain += ALLOWANCE * changed * self._clusters_show(answers)
        if second is not None and counts_views:
            gain = self._with_agreement(gain, logits, second)
        found = with_gain(own, answers, gain)
        # The original's error carries over as far as its answers do.
        anew = hypot(self._error(found.accuracy), SHIFT_ERROR * hypot(self._shift, sqrt(changed)))
        return found._replace(error=own.error + min(2 * changed, 1) * (anew - own.error))

    def correctness(self, found: Estimate) -> Tensor:
        """Ranks the answers by their chance of being right, on which their neighbours bear too.

        Among few classes, the clusters too often split a common one to count for much.
        """
        beliefs, weight = found.beliefs, _density(self.own.answers) / 2
        weight *= 1 - 2 / beliefs.shape[1]
        if weight > 0.1:  # Less would not be worth the time that clustering takes.
            beliefs = beliefs.lerp(_clustered(self.features, standardised(self.logits)), weight)
        return chances(beliefs, found.answers)

    @cached_property
    def anchor(self) -> Anchor:
        """The known one, or else the confidence on the reference at a standard scale."""
        known = Anchor.of(self.model, self.baseline)
        return known or Anchor(self.baseline.standard_confidence.item(), BLIND_ERROR)

    @cached_property
    def _points(self) -> Tensor:
        return self.geometry.points(self.features)

    @property
    def _shift(self) -> float:
        """From 0, with no offset, towards 1."""
        return self.offset / hypot(self.offset, EVEN_OFFSET)

    @cached_property
    def _fading(self) -> float:
        """Features that vary less than they did leave less of their class in the mean."""
        return min(sqrt(variance(self._points) / self.baseline.variance), 1)

    def _beliefs(self, blame: float) -> Tensor:
        temperature, mix = self.baseline.calibrated(self.anchor.accuracy)
        return infer(self.logits, temperature, mix, blame, self._bias_given)

    @cached_property
    def _restored(self) -> Self:
        """The same for the sample, with its appearance restored to the reference's."""
        features = self.seen.restored_features
        logits = self.model.classify(features.to(self.model.mean))["class"].float().cpu()
        return replace(self, features=features, logits=logits)

    def _second_opinion(self, answers: Tensor) -> tuple[float, float]:
        """The mean probability of these answers once the images are restored, and what is at stake.

        Only the sample is restored, so it gives the change, and all the images the level. If it
        still favours some classes, that is right under a mix and wrong under a bias. A shift can
        make answers a guess but hardly worse, so a lower figure is the restored images' own bias.
        """
        temperature, _ = self.baseline.calibrated(self.anchor.accuracy)
        restored, sampled = self._restored, self.seen.sample.positions
        first = chances((self.logits / temperature).softmax(1), answers)
        second = chances((restored.logits / temperature).softmax(1), answers[sampled])
        by_mix, by_bias = (chances(restored._beliefs(blame), answers[sampled]) for blame in (0, 1))
        change, stake = (second - first[sampled]).mean(), (by_mix - by_bias).mean()
        return max((first.mean() + change).item(), 1 / self.logits.shape[1]), stake.item()

    def _restored_gain(self, answers: Tensor) -> float:
        """What these answers gain on the sample, by the model's beliefs once it is restored."""
        restored, sampled = self._restored, self.seen.sample.positions
        beliefs = restored._beliefs(restored._shift**2)
        # Among few classes, a change of answer that is not a win is mostly a loss.
        fallibility = self._shift * max(1 - 2 / beliefs.shape[1], 0)
        judge = self.own._replace(answers=self.own.answers[sampled], beliefs=beliefs)
        return believed_gain(judge, answers[sampled], fallibility)

    def _clusters_show(self, answers: Tensor) -> float:
        """From 0 to 1: how far the whole target can tell a method more than each image does.

        The original judges an image alone, so it doubts every change. But where the usual mix is
        there, with many images a class, their clusters put many of its errors right.
        """
        images, classes = self.logits.shape
        restored = self._restored.logits.argmax(1)
        restored_excess = UsualMix(self.baseline.answer_counts, len(restored)).excess(restored)
        is_usual = max(1 - max(restored_excess, self.usual_mix.excess(answers)) / OTHER_MIX, 0)
        density = min(images / (IMAGES_A_CLUSTER * classes), 1)
        return is_usual * density * max(1 - 2 / classes, 0)

    def _bias_given(self, mix: Tensor) -> Tensor:
        known = self.geometry
        shares = mix[known.classes] / mix[known.classes].sum().clamp_min(1e-9)
        expected = known.centre.lerp(torch.tensordot(shares, known.means, 1), self._fading)
        both = torch.stack([self.features.mean(0), expected]).to(self.model.mean)
        met, explained = self.model.classify(both)["class"].float().cpu()
        return met - explained

    def _dissent(self, answers: Tensor) -> float:
        """How much less often than on the reference these answers name the nearest class mean."""
        points = self._points - self._shift * self._points.mean(0)
        agreement = self.geometry.agreement(points, answers)
        return 0 if agreement is None else self.baseline.agreement.item() - agreement

    def _second_view(self, model: Model) -> Tensor:
        return second_logits(model, self.seen.sample.images, mirror=bool(self.baseline.mirror))

    def _with_agreement(self, gain: float, logits: Tensor, second: Tensor) -> float:
        """Among many classes a guess seldom repeats, so agreement rises as accuracy does."""
        sampled = self.seen.sample.positions
        after, chance_after = agreement(logits[sampled], second)
        if chance_after >= MOST_CHANCE:  # It would get no weight, so spare the original's pass.
            return gain
        before, chance_before = agreement(self.logits[sampled], self._second_view(self.model))
        weight = AGREEMENT_WEIGHT * max(1 - max(chance_before, chance_after) / MOST_CHANCE, 0)
        return (1 - weight) * gain + weight * ((after - chance_after) - (before - chance_before))

    def _wavering(self, logits: Tensor, second: Tensor) -> float:
        """How much less than on the reference the logits correlate with those of a second view."""
        usual = self.baseline.mean_logits.lerp(logits.mean(0), self._shift)
        found = consistency(logits[self.seen.sample.positions], second, usual)
        return self.baseline.consistency.item() - found

    def _error(self, accuracy: float) -> float:
        by_chance = (_by_chance(accuracy, count) for count in (len(self.logits), CALIBRATION_WORTH))
        return hypot(self.anchor.error, *by_chance)


def without_reference(features: Tensor, logits: Tensor) -> Estimate:
    """From the logits at a standard scale, and from the target's own clusters if it has any."""
    scaled, answers = standardised(logits), logits.argmax(1)
    clustered, density = _clustered(features, scaled), _density(answers)
    beliefs = scaled.softmax(1).lerp(clustered, density / 2)
    # Answers that centring the logits would overturn are right under a mix, and wrong under a bias.
    doubt = density * (centred(scaled).argmax(1) != answers).float().mean().item() / 2
    accuracy = max(chances(beliefs, answers).mean().item() - doubt, 0)
    error = hypot(BLIND_ERROR, doubt, _by_chance(accuracy, len(answers)))
    return Estimate(accuracy, error, answers, beliefs)


def _clustered(features: Tensor, scaled: Tensor) -> Tensor:
    """Beliefs from the target's own clusters."""
    clustered, parts = torch.empty_like(scaled), -(-len(scaled) // CLUSTERED_IMAGES)
    for own in (slice(first, None, parts) for first in range(parts)):
        points = embed(features[own], scaled[own], logit_weight=0.6)
        clustered[own] = relabel(points, 0.5 * scaled[own].log_softmax(1))
    return clustered


def _density(answers: Tensor) -> float:
    """From 0 to 1: how well filled the clusters are."""
    return min(len(answers) / (IMAGES_A_CLUSTER * len(answers.unique())), 1)


def believed_gain(own: Estimate, answers: Tensor, fallibility: float = 1) -> float:
    """What these answers gain over the model's own, by beliefs that a shift makes fallible."""
    gains = chances(own.beliefs, answers) - chances(own.beliefs, own.answers)
    return (gains + fallibility * ALLOWANCE * (answers != own.answers)).mean().item()


def with_gain(own: Estimate, answers: Tensor, gain: float) -> Estimate:
    """Of other answers. Where they differ, the beliefs move towards them until they show it."""
    is_changed = (answers != own.answers).float()
    changed = is_changed.mean().item()
    accuracy = min(max(own.accuracy + min(max(gain, -changed), changed), 0), 1)
    shown = (chances(own.beliefs, answers) - chances(own.beliefs, own.answers)).mean().item()
    pull = min(max((accuracy - own.accuracy - shown) / max(changed - shown, 1e-9), 0), 1)
    certain = one_hot(answers, own.beliefs.shape[1]).float()
    beliefs = own.beliefs.lerp(certain, pull * is_changed[:, None])
    return Estimate(accuracy, own.error, answers, beliefs)


def _by_chance(accuracy: float, images: int) -> float:
    return sqrt((accuracy * (1 - accuracy) + 1 / images) / images)
