"""zoo's estimate of accuracy without labels, and when it gives none."""

from math import hypot, sqrt
from typing import Any, ClassVar

import torch
from torch import Tensor

from zoo import Batch, Logits, Model, Monitor, Report, Source
from zoo_builtin.stats.baseline import PART, calibrate_estimator
from zoo_builtin.stats.beliefs import chances, recalls, with_mean
from zoo_builtin.stats.estimation import (
    GAIN_ERROR,
    Anchor,
    Estimate,
    Evidence,
    Z,
    believed_gain,
    with_gain,
    without_reference,
)
from zoo_builtin.stats.familiarity import Familiarity
from zoo_builtin.stats.runs import given_runs

FEWEST_IMAGES = 30
UNRELATED_SHARE = 0.5
"""With more images than this that resemble no class, the target shows something else."""
WIDEST = 0.5
"""A wider interval says too little to be given."""
WIDEST_LOSS = 2 / 3
"""The same for one that shows a loss."""
OFFSET_EXCUSE = 1.5
"""Fitted: an offset of the features may move so many times its size in answers to other classes."""


class AccuracyEstimate(Monitor):
    """Estimate the mix of classes, and then the accuracy given that mix."""

    calibration_options = ()
    reference_part: ClassVar[str | None] = PART

    in_order: bool = False
    """The images come as a stream gave them, so classes that come in runs are evidence too."""
    strict: bool = False
    """Mark images that may be unrelated as unfamiliar. A server does, so that someone looks."""

    @property
    def needs_source(self) -> bool:
        return False

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return calibrate_estimator(model, source)

    def start(self) -> None:
        self.familiarity = Familiarity(self.model, self.calibration) if self.calibration else None
        self.features: list[Tensor] = []
        self.own: list[Tensor] = []
        self.given: list[Tensor] = []
        """The model's own logits, and those that were observed, which a method may have changed."""
        self.adapted: Model | None = None
        """The model that gave the observed logits, if a caller has it. It sharpens the estimate."""
        self.counts_views = False
        """Whether that model was never trained to give two views of an image the same answer."""

    def observe(self, batch: Batch, logits: Logits) -> None:
        self.features.append(batch.features.float().cpu())
        self.own.append(batch.logits["class"].float().cpu())
        self.given.append(logits["class"].float().cpu())
        if self.familiarity:
            self.familiarity.observe(batch)

    @torch.no_grad()
    def report(self) -> Report:
        features, known = torch.cat(self.features), self.familiarity
        logits, given = _bounded(torch.cat(self.own)), _bounded(torch.cat(self.given))
        answers = given.argmax(1)
        is_own = answers.equal(logits.argmax(1))
        if known is None:
            own = without_reference(features, logits)
            found = own if is_own else without_reference(features, given)
            # Alone, each would be marked down for an uneven mix, which may be the true one.
            paired = with_gain(own, answers, believed_gain(own, answers))
            each = chances(found.beliefs, found.answers)
            return self._report(found, each, _gains(own, paired), usual=0)
        seen = Evidence(self.model, known, features, logits)
        found = seen.own
        if not is_own:
            found = seen.of_method(given, self.adapted, counts_views=self.counts_views)
        own, found = _with_order(seen.own, found) if self.in_order else (seen.own, found)
        return self._report(
            found,
            seen.correctness(found),
            _gains(own, found),
            usual=seen.anchor.accuracy,
            unfamiliar=known.unfamiliar(strict=self.strict).numpy(),
            mix_changed=seen.usual_mix.differs(seen.own.answers, OFFSET_EXCUSE * seen.offset),
            own_accuracy=own.accuracy,
        )

    def _report(
        self, found: Estimate, each: Tensor, gains: dict[str, Any], usual: float, **rest: Any
    ) -> Report:
        """Without the figures that cannot be told.

        `each` has each answer's chance of being right, and `usual` is the reference's accuracy.
        """
        margin, marks = Z * found.error, rest.get("unfamiliar")
        low, high = max(found.accuracy - margin, 0), min(found.accuracy + margin, 1)
        each = with_mean(each, found.accuracy)
        rest |= {"correctness": each.numpy(), "class_mix": found.beliefs.mean(0).tolist()}
        doubt = _unfit(len(each), 0 if marks is None else marks.mean())
        if not doubt:
            rest |= gains
            is_vague = high - low > (WIDEST_LOSS if high < usual else WIDEST)
            doubt = self._unanchored() or self._too_far()
            doubt = doubt or (self._vagueness() if is_vague else None)
        if doubt:
            rest.pop("own_accuracy", None)
            return Report(explanation=doubt, cannot_tell=doubt, **rest)
        explanation = f"The estimate of {found.accuracy:.1%} rests on {self._basis()}."
        return Report(explanation=explanation, accuracy=found.accuracy, low=low, high=high, **rest)

    @property
    def _is_anchored(self) -> bool:
        return bool(self.familiarity and Anchor.of(self.model, self.familiarity.baseline))

    def _unanchored(self) -> str | None:
        known = self.model.reference
        if self._is_anchored or known is None:
            return None
        if known.fitted_by:
            return (
                "The model was trained on unlabelled images, so its confidence is no evidence, and "
                "its accuracy there is not known. A few labels would tell."
            )
        if known.written_by == "adapt" and known.labels_are_answers:
            return (
                "The model's reference is of images on which zoo could not tell its accuracy. "
                "A few labels would tell."
            )
        return None

    def _too_far(self) -> str | None:
        if not (self.familiarity and self.familiarity.may_be_unrelated()):
            return None
        return (
            "The images are so unlike the source's that they may show none of its classes. "
            "A few labels would tell."
        )

    def _vagueness(self) -> str:
        if self.familiarity is None:
            return (
                "The answers favour some classes, which may be right or a bias. "
                "--source or a few labels would tell."
            )
        return (
            "The images have changed so much that answers which favour some classes may be right "
            "or a bias. A few labels would tell."
        )

    def _basis(self) -> str:
        if not self._is_anchored:
            return "the model's own answers, which no labelled images have checked"
        assert self.familiarity is not None
        if self.model.reference and self.model.reference.written_by == "adapt":
            return "a comparison with the images that the model was adapted to"
        if self.familiarity.baseline.is_held_out:
            return "a comparison with held-out source images"
        return "a comparison with source images that may have trained the model, so it may be high"


def _with_order(own: Estimate, found: Estimate) -> tuple[Estimate, Estimate]:
    """The longer the runs, the more the model's beliefs about an image's neighbours decide."""
    beliefs, stickiness = given_runs(own.beliefs)

    def revised(one: Estimate) -> Estimate:
        change = chances(beliefs, one.answers).mean().item() - one.accuracy
        blended = one.beliefs.lerp(beliefs, stickiness)
        return one._replace(accuracy=one.accuracy + stickiness * change, beliefs=blended)

    return revised(own), revised(found)


def _unfit(count: int, unfamiliar: float) -> str | None:
    """Why nothing can be said of these images, if so."""
    if count < FEWEST_IMAGES:
        return f"An estimate needs {FEWEST_IMAGES} distinct images, and there are {count}."
    if unfamiliar > UNRELATED_SHARE:
        return f"{unfamiliar:.0%} of the images resemble no class of the source."
    return None


def _gains(own: Estimate, found: Estimate) -> dict[str, Any]:
    """Fields of a report. Only the answers that changed can be won or lost."""
    gain, beliefs = found.accuracy - own.accuracy, found.beliefs
    changed = (found.answers != own.answers).float().mean().item()
    # Among few classes, a change of answer that is not a win is mostly a loss.
    images, classes = beliefs.shape
    margin = Z * hypot(changed * hypot(GAIN_ERROR, 1 / classes), sqrt(changed / 2 / images))
    recall_gains = recalls(beliefs, found.answers) - recalls(beliefs, own.answers)
    is_present = beliefs.argmax(1).bincount(minlength=len(recall_gains)) > 0
    return {
        "gain": gain,
        "gain_low": max(gain - margin, -changed),
        "gain_high": min(gain + margin, changed),
        "recall_gains": recall_gains.where(is_present, torch.nan).numpy(),
    }


def _bounded(logits: Tensor) -> Tensor:
    """A class that a method has ruled out is only unlikely."""
    return logits.nan_to_num(neginf=logits.nan_to_num(neginf=0).min().item() - 10)
