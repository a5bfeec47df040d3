"""Adapt a model to a folder, and check that it helped."""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from zoo.core import defaults
from zoo.core.contracts.batch import Labelled
from zoo.core.contracts.method import Method
from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError
from zoo.core.progress import note
from zoo.engine.describing import accuracy_on, describe_target
from zoo.engine.preparation import parse_component, refuse_unfit
from zoo.engine.scoring.intervals import Interval
from zoo.engine.steps import implements
from zoo.field.fitting import fit, held_out
from zoo.field.head_edits import recalibrate, widened
from zoo.field.inspection import Basis, Inspection
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder
from zoo.field.verdict import Comparison, source_warnings

AUTO_IMAGES = 1200
AUTO_IMAGES_A_CLASS = 10
"""Without labels the default reads the larger of these."""
CALIBRATION_GAP = 0.03
"""A mean confidence this near the accuracy is left alone."""


@dataclass(frozen=True)
class Adaptation:
    """A model for the target, and the evidence for it. Shares run from 0 to 1."""

    model: Model
    explanation: str
    """What the method decided, if it says."""
    new_classes: list[str]
    held_out: int
    """How many labelled images checked the result."""
    before: float | None
    after: float | None
    """The accuracy on the target of the original, and of `model`."""
    verdict: Literal["adapted", "kept"] = "adapted"
    """`kept` if the default showed no gain, so that `model` is a copy of the original."""
    reason: str = ""
    """Why it was kept."""
    basis: Basis = "labels"
    """What `before` and `after` rest on."""
    source_before: float | None = None
    source_after: float | None = None
    """Likewise on held-out source images, if a source was given."""
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """At 90%, for those four by their names."""
    confidence: float | None = None
    """The mean confidence of `model` on the target."""
    warnings: list[str] = field(default_factory=list)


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

    `source` holds the images that the model was trained on. Many methods need none. A `method`
    that is named is obeyed, whatever it does. `labels` is True for the folder's own, False for
    none, or a CSV that labels some images. `forget` lets classes go that the labels leave out.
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
    model = folder.model
    if not folder.classes and (named.support == "required" or named.oracle):
        raise ZooError(
            f"This method needs labels. Sort {target} into a folder for each class, "
            "or give --labels."
        )
    new = folder.new_classes
    if is_automatic and folder.classes and (origin or new):
        named = parse_component(Method, defaults.FEW_SHOT_METHOD, "")
    if new:
        _announce_new_classes(new, named, has_source=origin is not None)

    many = method is not None or bool(folder.classes)
    original = Inspection.of(widened(model, new), origin, folder, device, many=many)
    if origin and new and len(folder.classes) == 1 and labels is True and not class_from:
        _refuse_familiar_images(new[0], original)
    methods, most = [named], None
    if method is None and folder.classes:
        methods = _methods_for_labels(original, named, forget=forget)
    elif method is None:
        most = max(AUTO_IMAGES, AUTO_IMAGES_A_CLASS * len(model.classes["class"]))

    held = held_out(original.target)
    trials = [fit(one, original, held, most) for one in methods]
    note("Checking the result")
    compared = [Comparison.of(original, one, held) for one in trials]
    fitted, found = max(zip(trials, compared, strict=True), key=lambda pair: pair[1].gain.value)
    if method is None and not new and not found.shows_gain:
        return _kept(model, found, fitted.explanation)
    final = found.adapted
    if len(held) and (method is None or named.support == "required"):
        note("Fitting again, on all the labels")
        fitted = fit(fitted.method, original, held[:0])
        final = original.with_model(fitted.model)
    figures = _figures(found, found.after, final)
    warnings = (
        found.warnings()
        + original.sample_warnings(held)
        + source_warnings(original, final, forget=forget)
    )
    adapted, confidence = deepcopy(final.model), float(final.confidences.mean())
    for part in ("size", "normalisation"):  # It has now been fitted under these.
        adapted.unverified.pop(part, None)
    # Where zoo cannot tell, adapting must not make the model any surer of its answers.
    aim = min(found.after.value, float(original.confidences.mean()) if found.doubt else 0.99)
    if found.doubt or _is_miscalibrated(confidence, found):
        confidence = recalibrate(adapted, final.logits, aim)
    own = original.with_model(adapted).target
    adapted.reference = describe_target(
        adapted,
        own.labelled(adapted)[own.distinct],
        labels_are_answers=not (own.labels != "").all(),
    )
    return Adaptation(
        adapted.cpu(), fitted.explanation, new, **figures, confidence=confidence, warnings=warnings
    )


def _methods_for_labels(seen: Inspection, other: Method, *, forget: bool) -> list[Method]:
    """`refit` uses unlabelled images and keeps classes that have no labels. `other` does neither.

    Where that does not matter, both are tried, but for a transformer, which `other` would harm.
    """
    entry = f"{{use: '{defaults.SEMI_SUPERVISED_METHOD}', forget: {str(forget).lower()}}}"
    refit = parse_component(Method, entry, "")
    is_transformer = any(isinstance(part, nn.LayerNorm) for part in seen.model.modules())
    if not (seen.target.labels != "").all() or (is_transformer and seen.source):
        return [refit]
    expected = set(range(len(seen.model.classes["class"])))
    if seen.source:
        expected = set(seen.source.samples[0].labelled(seen.model).labels["class"].tolist())
    if forget or expected <= set(seen.target.outputs(seen.model).tolist()):
        return [other, refit]
    return [refit] if seen.source else [other]


def _kept(model: Model, found: Comparison, explanation: str) -> Adaptation:
    changed = (found.adapted.answers != found.original.answers).any()
    reason = f"adapting showed no clear gain: {found.gain}" if changed else "no answer would change"
    return Adaptation(
        deepcopy(model).cpu(),
        explanation,
        [],
        **_figures(found, found.before.accuracy, found.original),
        verdict="kept",
        reason=found.doubt or reason,
        confidence=float(found.original.confidences.mean()),
    )


def _figures(found: Comparison, after: Interval, final: Inspection) -> dict[str, Any]:
    figures = {
        "before": found.before.accuracy,
        "after": after,
        "source_before": _on_source(found.original, found.original),
        "source_after": _on_source(final, found.original),
    }
    known = {name: own for name, own in figures.items() if own}
    return {name: own.value for name, own in known.items()} | {
        "intervals": {name: (own.low, own.high) for name, own in known.items()},
        "held_out": found.checks,
        "basis": found.before.basis,
    }


def _on_source(seen: Inspection, original: Inspection) -> Interval | None:
    if not (seen.source and original.source):
        return None
    labels = original.source.data.validation.labels
    return accuracy_on(Labelled(seen.source.samples[1].batch, labels))


def _is_miscalibrated(confidence: float, found: Comparison) -> bool:
    """A few labels leave the accuracy too open to move a confidence that lies near it."""
    accuracy = found.after
    is_plausible = found.is_measured and accuracy.low <= confidence <= accuracy.high
    return abs(confidence - accuracy.value) > CALIBRATION_GAP * (2 if is_plausible else 1)


def _announce_new_classes(new: list[str], method: Method, *, has_source: bool) -> None:
    """Say that they will be learned, or raise if they cannot be."""
    otherwise = "If these folders are no classes, give --no-labels."
    if method.support == "unused":
        raise ZooError(
            f"This method cannot learn new classes, such as '{new[0]}'. Use auto. {otherwise}"
        )
    if not has_source and implements(method, "calibrate"):
        raise ZooError(f"To learn new classes, such as '{new[0]}', give --source. {otherwise}")
    note(f"New classes: {', '.join(new)}. {otherwise}")


def _refuse_familiar_images(name: str, seen: Inspection) -> None:
    """A target's only folder may be a new class, or just where the images were put."""
    if len(seen.target.distinct) > 1 and seen.report(defaults.SHIFT_TEST).level == "none":
        raise ZooError(
            f"All images are in '{name}', and they do not differ from the source's. If that is no "
            "class, give --no-labels. If it is a new one, give --class-from outer."
        )
