"""Adapt a model to a folder, and check that it helped.

The default takes two steps. It adapts without labels, which must show a gain. Any labels then move
whichever model won, so they start from all that the unlabelled images gave.
"""

import json
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
import torch

from zoo.core import defaults
from zoo.core.contracts.method import Method
from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Monitor, Report
from zoo.core.errors import ZooError
from zoo.core.progress import note
from zoo.engine.calibration import can_calibrate
from zoo.engine.preparation import parse_component, refuse_unfit
from zoo.engine.steps import implements, part_name
from zoo.field.adaptation import Adaptation, Comparison
from zoo.field.finding import what_changed
from zoo.field.fitting import Fitted, fit_labelled, fit_unlabelled, has_purposes, held_out
from zoo.field.head_edits import widened
from zoo.field.inspection import Inspection
from zoo.field.next_reference import after_adapting, after_keeping, after_lesson
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder
from zoo.field.verdict import Verdict, judge_taught, judge_unlabelled

AUTO_IMAGES = 1200
AUTO_IMAGES_A_CLASS = 10
"""Without labels the default reads the larger of these."""


class _Estimator(Protocol):
    """What the monitor ESTIMATOR takes beyond its contract."""

    adapted: Model | None
    counts_views: bool


@dataclass(frozen=True)
class _Outcome:
    """A candidate, and the verdict on it."""

    found: Comparison
    verdict: Verdict
    final: Fitted
    """The candidate itself, unless it was fitted again on the labels that checked it."""
    is_lesson: bool = False
    """Whether the target only shows what new classes look like."""


@torch.inference_mode(False)
def adapt(
    model: Model,
    source: str | Path | None = None,
    target: str | Path | None = None,
    *,
    method: str | Method | None = None,
    labels: bool | str | Path = True,
    device: str | None = None,
    skip_unreadable: bool = False,
    class_from: str | None = None,
    forget: bool = False,
) -> Adaptation:
    """Adapt a copy of the model to the target. By default it stays as it is unless a gain shows.

    `source` holds the images that the model was trained on. The default needs none if the model
    has a reference. A `method` that is named is obeyed, whatever it does. `labels` is True for the
    folder's own, False for none, or a CSV that labels some images. `forget` lets classes go that
    the labels leave out.
    """
    if target is None:
        raise ZooError("Name the images to adapt to: zoo.adapt(model, target=folder).")
    if forget and method is not None:
        raise ZooError("--forget is for the default method. Give it or --method, not both.")
    is_automatic = method in (None, "auto")
    chosen = defaults.FOLDER_METHOD if method is None or is_automatic else method
    named = parse_component(Method, chosen, "--method")
    refuse_unfit(named, model, source)
    if not implements(named, "export"):
        raise ZooError(
            "This method's state cannot be exported: it is more than a model's weights. "
            "Choose another, or keep it running with zoo.Adapter."
        )
    reading: dict[str, Any] = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    origin = None if source is None else SourceFolder(source, model, device, **reading)
    folder = TargetFolder(target, model, labels, origin, device, **reading)
    model, new = folder.model, folder.new_classes
    if not folder.classes and (named.support == "required" or named.oracle):
        raise ZooError(
            f"This method needs labels. Sort {target} into a folder for each class, "
            "or give --labels."
        )
    replay = bool(new) and origin is not None and origin.has_labels
    teacher = _method_for_labels(forget=forget, replay=replay) if is_automatic else named
    if new:
        _announce_new_classes(new, teacher, model, has_source=origin is not None)
    teaches = bool(folder.classes) and (teacher.support != "unused" or teacher.oracle)
    if teaches and is_automatic:
        refuse_unfit(teacher, model, source)

    many = method is not None or bool(folder.classes)
    original = Inspection.of(model, origin, folder, device, many=many)
    if new and len(folder.classes) == 1 and labels is True and not class_from:
        _refuse_familiar_images(new[0], original)
    outcome = None
    if is_automatic or not teaches:
        most = max(AUTO_IMAGES, AUTO_IMAGES_A_CLASS * len(model.classes["class"]))
        outcome = _without_labels(named, original, most if is_automatic else None, new)
    is_obeyed = method is not None or bool(new) or (forget and teaches)
    if teaches:
        outcome = _with_labels(teacher, original, outcome, new, is_obeyed=is_obeyed)
    assert outcome is not None
    if is_obeyed and not outcome.verdict.is_better:
        reason = f"that was asked for, though {outcome.verdict.reason}"
        outcome = replace(outcome, verdict=replace(outcome.verdict, reason=reason))
    if is_obeyed or outcome.verdict.is_better:
        return _adapted(outcome, new, forget=forget)
    return _kept(outcome)


def _method_for_labels(**options: bool) -> Method:
    entry = json.dumps({"use": defaults.SEMI_SUPERVISED_METHOD, **options})
    return parse_component(Method, entry, "")


def _without_labels(
    method: Method, original: Inspection, most: int | None, new: list[str]
) -> _Outcome:
    fitted = fit_unlabelled(method, original, most)
    note("Checking the result")
    counts_views = not fitted.is_trained_for_consistency
    estimate = None if new else _estimate(original, fitted.seen, counts_views=counts_views)
    verdict = judge_unlabelled(original, fitted.seen, estimate)
    return _Outcome(Comparison(original, fitted.seen, estimate), verdict, fitted)


def _with_labels(
    method: Method, original: Inspection, first: _Outcome | None, new: list[str], *, is_obeyed: bool
) -> _Outcome:
    """Teach the winner of the `first` step. If that does not help, the first step stands."""
    won = first if first and first.verdict.is_better else None
    base = won.final.seen if won else original
    pupil = base.with_model(widened(base.model, new)) if new else base
    # A part describes the model that it was made for. Any other calibration is made on demand.
    calibration = (original if part_name(method) else pupil).calibrations.of(method)
    is_held = held_out(original)
    fitted = fit_labelled(method, pupil, calibration, is_held)
    verdict = judge_taught(base, fitted.seen)
    if first:
        is_better = verdict.is_better or is_obeyed or first.verdict.is_better
        both = Verdict(is_better, f"{first.verdict.reason}; and {verdict.reason}")
        if not (verdict.is_better or is_obeyed):
            return replace(first, verdict=replace(both, is_informed=first.verdict.is_informed))
        verdict = both
    found = Comparison(original, fitted.seen, None if new else _estimate(original, fitted.seen))
    # The checks of `zoo label` never teach, so that they can judge later models too.
    if is_held.any() and method.support == "required" and not has_purposes(original):
        note("Fitting again, on all the labels")
        fitted = fit_labelled(method, pupil, calibration, np.zeros_like(is_held))
    if won:
        fitted = replace(
            fitted, explanation=f"{won.final.explanation} {fitted.explanation}".strip()
        )
    outputs = original.target.outputs(pupil.model)
    leaves_classes_out = len(np.unique(outputs)) < len(pupil.model.classes["class"])
    is_lesson = bool(new) and not won and bool((outputs >= 0).all()) and leaves_classes_out
    return _Outcome(found, verdict, fitted, is_lesson)


def _estimate(original: Inspection, candidate: Inspection, *, counts_views: bool = False) -> Report:
    """Of the candidate's answers, by what it has not fitted: the original, and a second view."""
    estimator, distinct = parse_component(Monitor, defaults.ESTIMATOR, ""), original.target.distinct
    calibration, answers = original.calibrations.of(estimator), candidate.target.batch[distinct]
    started = estimator.begin(original.model, calibration)
    told = cast(_Estimator, started)
    told.adapted, told.counts_views = candidate.model, counts_views
    started.observe(original.target.batch[distinct], answers.logits)
    return started.report()


def _adapted(outcome: _Outcome, new: list[str], *, forget: bool) -> Adaptation:
    found, final, explanation = outcome.found, outcome.final.seen, outcome.final.explanation
    warnings = found.target_warnings(was_judged=outcome.verdict.is_better)
    warnings += found.source_warnings(final, forget=forget)
    figures, model = found.figures(final, is_kept=False), deepcopy(final.model)
    if outcome.is_lesson and not forget:
        model.reference = after_lesson(final, found.original)
    else:
        model.reference = after_adapting(final, found)
    for part in ("size", "normalisation"):  # It has now been fitted under these.
        model.unverified.pop(part, None)
    confidence = float(final.confidences.mean())
    return Adaptation(
        model=model.cpu(),
        verdict="adapted",
        reason=outcome.verdict.reason,
        explanation=explanation.strip(),
        new_classes=new,
        confidence=confidence,
        warnings=warnings,
        **figures,
    )


def _kept(outcome: _Outcome) -> Adaptation:
    found, kept = outcome.found, deepcopy(outcome.found.original.model).cpu()
    kept.reference = after_keeping(found, is_informed=outcome.verdict.is_informed)
    return Adaptation(
        model=kept,
        verdict="kept",
        reason=outcome.verdict.reason,
        explanation=outcome.final.explanation,
        new_classes=[],
        confidence=float(found.original.confidences.mean()),
        warnings=[],
        **found.figures(found.original, is_kept=True),
    )


def _announce_new_classes(
    new: list[str], method: Method, model: Model, *, has_source: bool
) -> None:
    """Say that they will be learned, or raise if they cannot be."""
    otherwise = "If these folders are no classes, give --no-labels."
    if method.support == "unused":
        raise ZooError(
            f"This method cannot learn new classes, such as '{new[0]}'. Use auto. {otherwise}"
        )
    if implements(method, "calibrate") and not can_calibrate(model, method, has_source=has_source):
        raise ZooError(f"To learn new classes, such as '{new[0]}', give --source. {otherwise}")
    note(f"New classes: {', '.join(new)}. {otherwise}")


def _refuse_familiar_images(name: str, seen: Inspection) -> None:
    """A target's only folder may be a new class, or just where the images were put."""
    if len(seen.target.distinct) < 2 or not seen.can_report(defaults.SHIFT_TEST):
        return
    if what_changed(seen) in ("none", "accuracy"):
        raise ZooError(
            f"All images are in '{name}', and they do not differ from the source's. If that is no "
            "class, give --no-labels. If it is a new one, give --class-from outer."
        )
