"""Say how accurate a model is on a folder, with labels for all, some or none of its images."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import chi2_contingency

from zoo.core.contracts.model import Model
from zoo.core.errors import first_few
from zoo.core.progress import note
from zoo.engine.scoring.classes import calibration_error, confusions
from zoo.engine.scoring.intervals import Interval, mean_of
from zoo.engine.scoring.sampled import TIE
from zoo.field.changed_answers import ChangedAnswers
from zoo.field.grading import Contest, Grade
from zoo.field.inspection import Basis, Inspection
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder

FALSE_MIX_ALARM = 0.01
"""The chance that labels in the usual mix of classes are taken for another."""
NAMED_CLASSES = 3


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Shares run from 0 to 1, and intervals are at 90%. What is not known is None."""

    accuracy: float | None
    low: float | None
    high: float | None
    basis: Basis
    """What the figure rests on."""
    explanation: str
    cannot_tell: str | None
    """Why there is no figure, if there is none."""
    images: int
    labelled: int
    """How many labels the figure uses."""
    more_labels: int
    """About how many more would settle the accuracy or, with `against`, which model is better."""
    confidence: float
    """The mean probability of the model's answers."""
    unfamiliar: float | None
    """The share of images that resemble no class that the model knows."""
    other_mix: str | None
    """How the mix of classes differs from that of the model's reference or source, if it does."""
    per_class: dict[str, dict[str, Any]]
    """For each class: its `share` of the target, its `source_share`, the counts `answers` and
    `labelled`, its `recall`, `low` and `high`, and those three for the model `against`."""
    balanced_accuracy: dict[str, float] | None = None
    """The mean recall, as `value`, `low` and `high`. This and the next three need labels."""
    recall: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each class among the labels: `value`, `low`, `high` and `images`."""
    confusions: list[tuple[str, str, int]] = field(default_factory=list)
    """A class, a wrong answer for it, and how often. The commonest come first."""
    calibration_error: float | None = None
    gain: float | None = None
    """The model's accuracy less that of the model `against`. This and the rest need that model."""
    gain_low: float | None = None
    gain_high: float | None = None
    """Without labels, these are the least and the greatest gain that are possible."""
    disagreement: float | None = None
    """The share of images on which the two answer differently."""
    comparison: str | None = None
    """Which is better, and what that rests on."""
    against: dict[str, float] | None = None
    """That model's `accuracy`, `low` and `high`, if labels measure it."""
    changed_answers: ChangedAnswers | None = field(default=None, repr=False, compare=False)

    def facts(self) -> dict[str, Any]:
        """For the JSON."""
        found = dict(vars(self))
        changed = found.pop("changed_answers")
        return found | {"answers": changed and changed.facts()}


@torch.inference_mode(False)
def evaluate(
    model: Model,
    target: str | Path,
    source: str | Path | None = None,
    *,
    labels: bool | str | Path = True,
    against: Model | None = None,
    device: str | None = None,
    skip_unreadable: bool = False,
    class_from: str | None = None,
) -> Evaluation:
    """Measure the accuracy on the target or, where labels are lacking, estimate it.

    `labels` is True for the folder's own, False for none, or a CSV that labels some images.
    `against` is another model, to compare on the same images. `source` holds the images that the
    model was trained on, which sharpen an estimate if the model has no reference.
    """
    reading: dict[str, Any] = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    origin = None if source is None else SourceFolder(source, model, device, **reading)
    folder = TargetFolder(target, model, labels, origin, device, **reading)
    if (new := folder.new_classes) and new == folder.classes and labels is True:
        note("None of these classes is the model's, so they are not taken for labels.")
        labels = False
        folder = TargetFolder(target, model, labels, origin, device, **reading)
    elif new:
        note(f"Warning: the model lacks {', '.join(new[:8])}, so those images count as wrong.")
    many = bool(folder.classes) or against is not None
    seen = Inspection.of(folder.model, origin, folder, device, many=many)
    contest = (
        None if against is None else Contest.of(seen, against, target, labels, device, **reading)
    )
    grade, rival = Grade(seen), Grade(contest.rival) if contest else None
    accuracy, (mix, other_mix) = grade.accuracy, _mix(grade)
    return Evaluation(
        **_figure("accuracy", accuracy),
        basis="labels" if len(grade.checks) else "estimate",
        explanation=_explain(grade),
        cannot_tell=None if accuracy else seen.estimate.cannot_tell,
        images=len(seen.target.scenes),
        labelled=len(grade.checks),
        more_labels=(contest or grade).more_labels,
        confidence=float(seen.confidences.mean()),
        unfamiliar=None if grade.is_complete else seen.unfamiliar,
        other_mix=other_mix,
        per_class=_per_class(grade, rival, mix),
        **(_from_labels(grade) if len(grade.checks) else {}),
        **(_compared(contest, rival) if contest and rival else {}),
    )


def _figure(name: str, found: Interval | None) -> dict[str, Any]:
    values = (found.value, found.low, found.high) if found else (None, None, None)
    return dict(zip((name, "low", "high"), values, strict=True))


def _explain(grade: Grade) -> str:
    """What the figure rests on, and which labels do not count."""
    seen, target, count = grade.seen, grade.seen.target, len(grade.checks)
    is_unused = (target.labels != "") & ~np.isin(np.arange(len(target.scenes)), grade.checks)
    if grade.is_complete:
        scenes = len(np.unique(target.scenes[grade.checks]))
        repeats = f", which show {scenes:,} distinct scenes" if scenes < 0.8 * count else ""
        text = f"It is measured on {count:,} labelled images{repeats}."
        if seen.is_taught[grade.checks].any():
            return f"{text} They trained the model, so it will do worse on new ones."
    elif count:
        drawn = "drawn" if grade.draw.rounds else "taken to be drawn"
        text = f"It rests on {count:,} labelled images, {drawn} at random."
        if skipped := len(grade.draw.unlabelled):
            text += f" {skipped:,} more were drawn and have no label, which widens the interval."
    else:
        text = "No labels measure it." + (f" {seen.estimate.explanation}" if grade.accuracy else "")
    if taught := (is_unused & seen.is_taught).sum():
        text += f" {taught:,} labels have trained the model, and cannot judge it."
    if (picked := (is_unused & ~seen.is_taught).sum()) and not grade.is_complete:
        text += f" {picked:,} labels are no random sample of the folder, and do not count."
    return text


def _mix(grade: Grade) -> tuple[dict[str, float], str | None]:
    """Each class's share of the target, and a sentence if that is not the usual mix."""
    seen, names = grade.seen, grade.seen.model.classes["class"]
    usual = {} if seen.source_mix is None else dict(zip(names, seen.source_mix, strict=True))
    if grade.is_complete:
        counts = Counter(grade.labels[seen.target.ranks < seen.target.reach].tolist())
        mix = {name: count / counts.total() for name, count in counts.items()}
        table = np.array([[mix.get(name, 0), usual.get(name, 0)] for name in usual | mix])
        table = counts.total() * table[table.any(1)]
        # A reference that counted the model's own answers says nothing of the true classes.
        is_known = bool(usual) and not (seen.reference and seen.reference.labels_are_answers)
        is_other = is_known and chi2_contingency(table).pvalue < FALSE_MIX_ALARM
    else:
        assert seen.estimate.class_mix is not None
        mix = dict(zip(names, map(float, seen.estimate.class_mix), strict=True))
        is_other = bool(usual and seen.estimate.mix_changed and not seen.is_unrelated)
    if not is_other:
        return mix, None
    grown = sorted(mix, key=lambda name: usual.get(name, 0) - mix[name])[:NAMED_CLASSES]
    named = [
        f"{name} ({mix[name]:.0%}, from {usual.get(name, 0):.0%})"
        for name in grown
        if mix[name] > usual.get(name, 0)
    ]
    verb = "is" if grade.is_complete else "seems to be"
    return mix, f"There {verb} another mix of classes, with more of {first_few(named)}."


def _per_class(
    grade: Grade, rival: Grade | None, mix: dict[str, float]
) -> dict[str, dict[str, Any]]:
    seen, names = grade.seen, grade.seen.model.classes["class"]
    usual = (
        {} if seen.source_mix is None else dict(zip(names, seen.source_mix.tolist(), strict=True))
    )
    answers = Counter(names[output] for output in seen.answers)
    labelled = Counter(grade.labels[grade.class_checks].tolist())
    theirs = {}
    if rival:
        own_names = dict(zip(rival.labels.tolist(), grade.labels.tolist(), strict=True))
        theirs = {own_names[name]: _figure("recall", own) for name, own in rival.recalls.items()}
    return {
        name: {
            "share": mix.get(name, 0.0),
            "source_share": usual.get(name),
            "answers": answers[name],
            "labelled": labelled[name],
            **_figure("recall", grade.recalls.get(name)),
            "against": theirs.get(name),
        }
        for name in dict.fromkeys([*names, *grade.recalls])
    }


def _from_labels(grade: Grade) -> dict[str, Any]:
    seen, checks = grade.seen, grade.checks
    answers = np.array(seen.model.classes["class"])[seen.answers]
    counts = Counter(grade.labels[grade.class_checks].tolist())
    return {
        "balanced_accuracy": vars(mean_of(list(grade.recalls.values()))),
        "recall": {n: vars(own) | {"images": counts[n]} for n, own in grade.recalls.items()},
        "confusions": confusions(grade.labels[checks], answers[checks]),
        "calibration_error": calibration_error(seen.confidences[checks], seen.hits[checks]),
    }


def _compared(contest: Contest, rival: Grade) -> dict[str, Any]:
    gain, count, share = contest.gain, len(contest.checks), float(contest.is_changed.mean())
    is_known = bool(count) or not (contest.is_changed & ~contest.is_taught).any()
    if gain.low > 0 or gain.high < 0:
        finding = f"The model is {'better' if gain.low > 0 else 'worse'} than the other."
    elif max(-gain.low, gain.high) <= TIE:
        finding = "The two are as good as each other, to within a point."
    else:
        finding = "zoo cannot tell yet which is better."
    basis = f"{count:,} labels of those judge" if count else "no label of those can judge"
    return {
        "gain": gain.value if is_known else None,
        "gain_low": gain.low,
        "gain_high": gain.high,
        "disagreement": share,
        "comparison": f"{finding} They differ on {share:.1%} of the images, and {basis} them.",
        "against": _figure("accuracy", rival.accuracy) if len(rival.checks) else None,
        "changed_answers": contest.changed_answers,
    }
