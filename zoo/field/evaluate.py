"""Say how accurate a model is on a folder, with labels for all, some or none of its images."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zoo.core.contracts.model import Model
from zoo.core.progress import note
from zoo.engine.scoring.classes import calibration_error, confusions, recalls
from zoo.engine.scoring.intervals import Interval, mean_of
from zoo.field.inspection import FEWEST_SCENES, Basis, Inspection, Score
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder

WIDEST_INTERVAL = 0.45
"""A wider one tells nothing that a person could act on."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Shares run from 0 to 1, and intervals are at 90%."""

    accuracy: float
    low: float
    high: float
    basis: Basis
    """What the figure rests on."""
    explanation: str
    cannot_tell: str | None
    """Why the figure is not to be relied on, if it is not."""
    images: int
    labelled: int
    """How many labels the figure uses."""
    confidence: float
    """The mean probability of the model's answers."""
    unfamiliar: float | None
    """The share of images that resemble no class of the source, if a source was given."""
    balanced_accuracy: dict[str, float] | None = None
    """The mean of the recalls, as `value`, `low` and `high`. This and the rest need labels."""
    recall: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each class: `value`, `low`, `high` and `images`."""
    confusions: list[tuple[str, str, int]] = field(default_factory=list)
    """A class, a wrong answer for it, and how often. The commonest come first."""
    calibration_error: float | None = None


@torch.inference_mode(False)
def evaluate(
    model: Model,
    target: str | Path,
    source: str | Path | None = None,
    *,
    labels: bool | str | Path = True,
    device: str | None = None,
    skip_unreadable: bool = False,
    class_from: str | None = None,
) -> Evaluation:
    """Measure the accuracy on the target or, where labels are lacking, estimate it.

    `labels` is True for the folder's own, False for none, or a CSV that labels some images.
    `source` holds the images that the model was trained on, which sharpen an estimate.
    """
    reading: dict[str, Any] = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    origin = None if source is None else SourceFolder(source, model, device, **reading)
    folder = TargetFolder(target, model, labels, origin, device, **reading)
    if (new := folder.new_classes) and new == folder.classes and labels is True:
        note("None of these classes is the model's, so they are not taken for labels.")
        folder = TargetFolder(target, model, False, origin, device, **reading)
    elif new:
        note(f"Warning: the model lacks {', '.join(new[:8])}, so those images count as wrong.")
    seen = Inspection.of(folder.model, origin, folder, device, many=bool(folder.classes))
    sample = seen.target
    is_labelled = sample.labels != ""
    checks = np.flatnonzero(is_labelled & ((sample.purposes != "teach") | is_labelled.all()))
    score = seen.score(checks)
    for warning in seen.sample_warnings(checks):
        note(f"Warning: {warning}")
    doubt = _doubt(seen, score)
    accuracy = score.accuracy
    if score.basis == "estimate" and (seen.is_unrelated or len(sample.distinct) < FEWEST_SCENES):
        accuracy = Interval(accuracy.value, 0, accuracy.high if seen.is_unrelated else 1)
    return Evaluation(
        accuracy=accuracy.value,
        low=accuracy.low,
        high=accuracy.high,
        basis=score.basis,
        explanation=_explain(seen, score, checks),
        cannot_tell=doubt,
        images=len(sample.scenes),
        labelled=len(checks),
        confidence=float(seen.confidences.mean()),
        unfamiliar=None if is_labelled.all() else seen.unfamiliar,
        **(_by_class(seen, checks) if len(checks) else {}),
    )


def _doubt(seen: Inspection, score: Score) -> str | None:
    if score.basis == "estimate" and seen.is_unrelated:
        return f"{seen.unfamiliar:.0%} of the images resemble no class of the source."
    if score.basis == "estimate" and len(seen.target.distinct) < FEWEST_SCENES:
        return f"An estimate needs {FEWEST_SCENES} distinct images or more."
    if score.accuracy.high - score.accuracy.low > WIDEST_INTERVAL:
        return "The evidence leaves the accuracy wide open."
    return None


def _explain(seen: Inspection, score: Score, checks: np.ndarray) -> str:
    sample = seen.target
    if len(checks) == len(sample.scenes):
        scenes = len(sample.distinct)
        repeats = f", which show {scenes:,} distinct scenes" if scenes < 0.8 * len(checks) else ""
        return f"It is measured on {len(checks):,} labelled images{repeats}."
    drawn = "drawn" if (sample.purposes[checks] == "check").all() else "taken to be drawn"
    given = f"{len(checks):,} labelled images, {drawn} at random"
    if score.contradicted:
        text = f"It rests on {given}. They rule out the estimate, {score.contradicted}."
    elif len(checks):
        text = f"It joins {given}, with an estimate from the rest."
    else:
        text = f"No labels measure it. {seen.estimate.explanation}"
    if taught := (sample.labels != "").sum() - len(checks):
        text += f" The {taught:,} images picked for teaching are no fair sample, and do not count."
    return text


def _by_class(seen: Inspection, checks: np.ndarray) -> dict[str, Any]:
    names, sample = np.array(seen.model.classes["class"]), seen.target
    outputs = sample.outputs(seen.model)[checks]
    labels = np.where(outputs < 0, sample.labels[checks], names[outputs])
    answers = names[seen.answers[checks]]
    found = recalls(labels, answers, sample.scenes[checks])
    return {
        "balanced_accuracy": vars(mean_of(list(found.values()))),
        "recall": {n: vars(own) | {"images": int((labels == n).sum())} for n, own in found.items()},
        "confusions": confusions(labels, answers),
        "calibration_error": calibration_error(seen.confidences[checks], seen.hits[checks]),
    }
