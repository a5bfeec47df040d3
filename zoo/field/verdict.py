"""Decide whether a candidate is better than the model that it would replace."""

from dataclasses import dataclass

import numpy as np

from zoo.core.contracts.monitor import Report
from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.intervals import Z
from zoo.field.inspection import Inspection

LEAST_GAIN = 0.01
"""A smaller gain is not worth another model."""
LEAST_DEVIATIONS = 0.67
"""At this distance from 0, a normal gain has three chances in four of being one."""
TOLERATED_RECALL_LOSS = 0.025
"""Of the mean recall on the target's classes: half of the 5 points that it must never lose."""
RECALL_WORTH = 4
"""A class's recall moves from its estimate to its labels once it has more than this many."""
CONFLICT = 2.0
"""Labels that lie this many deviations from the estimate overrule it."""


@dataclass(frozen=True)
class Verdict:
    """On one candidate."""

    is_better: bool
    reason: str
    """What that rests on, as a clause."""
    is_informed: bool = True
    """False if there was no evidence either way."""


def judge_unlabelled(old: Inspection, new: Inspection, estimate: Report | None) -> Verdict:
    """A candidate that has seen no label must show a gain. Every label may judge it.

    `estimate` is the estimator's report on the new answers, as seen from the old model.
    """
    distinct = old.target.distinct
    is_changed = old.answers != new.answers
    if not (changed := float(is_changed[distinct].mean())):
        return Verdict(False, "without labels no answer would change")
    checks = _checks(old, new)
    outcomes = _outcomes(old, new)[checks[is_changed[checks]]]
    guess = estimated_gain(estimate)
    if guess is None and not len(outcomes):
        why = estimate.cannot_tell if estimate and estimate.cannot_tell else "No label shows it."
        return Verdict(False, f"zoo cannot tell whether adapting helps. {why.rstrip('.')}", False)

    gain = pooled_gain(changed, guess, outcomes)
    recall = _recall_gain(old, new, checks, estimate.recall_gains if estimate else None)
    evidence = [f"the estimated gain is {guess}"] if guess else []
    if len(checks):
        evidence.append(f"it {_tally(outcomes)} of {_images(len(checks))} with labels")
    told = ", and ".join(evidence)
    # A few labels must not undo what the estimate alone would do, unless they tip it to a loss.
    if not (_is_clear(gain) or (guess and _is_clear(guess) and gain.value > 0)):
        return Verdict(False, f"adapting showed no clear gain: {told}")
    if recall < -TOLERATED_RECALL_LOSS:
        loss = f"about {-100 * recall:.0f} points of mean recall"
        return Verdict(False, f"adapting costs the rarer classes {loss}, though {told}")
    helps = "helps" if gain.low > 0 else "helps more likely than not"
    return Verdict(True, f"adapting without labels {helps}: {told}")


def judge_taught(old: Inspection, new: Inspection) -> Verdict:
    """A candidate that has learned from labels is better, unless those held out show harm.

    No estimate can overrule labels, since they are most needed where the estimator is misled.
    """
    outcomes, checks = _outcomes(old, new), _checks(old, new)
    if outcomes.sum() <= 0:
        return Verdict(False, "learning from the labels got no more of them right")
    if not len(checks):
        return Verdict(True, "it learned from the labels, of which none was left to check it")
    won, lost = (outcomes[checks] > 0).sum(), (outcomes[checks] < 0).sum()
    tally = f"{_tally(outcomes[checks])} of {_images(len(checks))} held out"
    evidence = f"learning from the labels {tally}"
    if lost > won + 1:  # A single image decides nothing.
        return Verdict(False, evidence)
    if lost > 1 and _recall_gain(old, new, checks, None) < -TOLERATED_RECALL_LOSS:
        return Verdict(False, f"{evidence}, at the cost of the rarer classes")
    return Verdict(True, evidence)


def estimated_gain(report: Report | None) -> Gain | None:
    """The report's, if it gives one."""
    if report is None or report.gain is None or report.gain_low is None or report.gain_high is None:
        return None
    return Gain(report.gain, report.gain_low, report.gain_high)


def pooled_gain(changed: float, estimate: Gain | None, outcomes: np.ndarray) -> Gain:
    """The best guess from an estimate and labels, for deciding. It is no guarantee.

    Only the share `changed` of the answers can be won or lost. Each labelled one has an outcome of
    +1, -1 or 0, whose variance is at most 1, so an estimate of their mean with the variance v is
    worth 1 / v labels.
    """
    if estimate and not len(outcomes):
        return estimate
    net, variance = 0.0, 1 / 3  # Those of a mean that could lie anywhere from -1 to 1.
    if estimate:
        guess = estimate.value / changed
        spread = max((estimate.high - estimate.low) / (2 * Z * changed), 1e-3) ** 2
        if abs(outcomes.mean() - guess) <= CONFLICT * np.sqrt(spread + 1 / len(outcomes)):
            net, variance = guess, spread
    worth = 1 / variance + len(outcomes)
    mean, margin = (net / variance + outcomes.sum()) / worth, Z / np.sqrt(worth)
    return Gain(*np.clip([mean, mean - margin, mean + margin], -1, 1).tolist()).scaled(changed)


def _is_clear(gain: Gain) -> bool:
    return gain.value >= max(LEAST_GAIN, LEAST_DEVIATIONS * (gain.high - gain.low) / (2 * Z))


def _checks(old: Inspection, new: Inspection) -> np.ndarray:
    """One labelled image of each scene, among those whose labels have trained neither model."""
    free = np.flatnonzero((old.target.labels != "") & ~old.is_taught & ~new.is_taught)
    return np.asarray(free[np.unique(old.target.scenes[free], return_index=True)[1]])


def _outcomes(old: Inspection, new: Inspection) -> np.ndarray:
    """For each image: +1 if only the new model gets its label, -1 if only the old one, else 0."""
    return np.asarray(new.hits.astype(float) - old.hits)


def _recall_gain(
    old: Inspection, new: Inspection, checks: np.ndarray, estimated: np.ndarray | None
) -> float:
    """The change in mean recall, on the classes that are labelled or seem to be in the target."""
    classes = len(new.model.classes["class"])
    guesses = np.full(classes, np.nan) if estimated is None else estimated
    labels = new.target.outputs(new.model)[checks]
    labels, outcomes = labels[labels >= 0], _outcomes(old, new)[checks[labels >= 0]]
    counts, nets = (np.bincount(labels, weights, classes) for weights in (None, outcomes))
    gains = (RECALL_WORTH * np.nan_to_num(guesses) + nets) / (RECALL_WORTH + counts)
    is_present = (counts > 0) | ~np.isnan(guesses)
    return float(gains[is_present].mean()) if is_present.any() else 0.0


def _tally(outcomes: np.ndarray) -> str:
    return f"won {(outcomes > 0).sum():,} and lost {(outcomes < 0).sum():,}"


def _images(count: int) -> str:
    return "1 distinct image" if count == 1 else f"{count:,} distinct images"
