"""Find out whether a folder differs from a model's source, and how."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.model import Model
from zoo.core.defaults import SHIFT_TEST
from zoo.core.errors import ZooError
from zoo.data.images import to_bytes
from zoo.field.inspection import UNRELATED_SHARE, Inspection
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder

SHOWN_IMAGES = 10
COMPARED_CLASSES = 6
COMPARED_IMAGES = 4
"""The page compares this many source and target images of each of those classes."""
NOTABLE_SHARE = 0.2
"""From this share on, images that resemble no class are more than the test's false alarms."""
ADVICE = {
    "none": "Keep the model as it is.",
    "low": "Run `zoo adapt`, which needs no labels.",
    "high": "Run `zoo adapt`, with a few labelled images of any new class.",
    "unrelated": "Do not adapt to images of other things: every answer would still be wrong. "
    "Look at them (--out). If they show new classes, or known ones in another style, "
    "begin with `zoo label`.",
}


@dataclass(frozen=True)
class Diagnosis:
    """How a target differs from the source."""

    shifted: bool
    level: Literal["none", "low", "high"]
    """`low` is a change of appearance, and `high` one of content."""
    p_value: float
    images: int
    """How many of the target's were read."""
    explanation: str
    recommended: str
    """A method's name."""
    surprise: dict[str, float]
    """For each layer from the input on, the share of its units that are surprised."""
    most_surprising: list[str]
    """The paths of the images that are least like the source."""
    _arrays: Mapping[str, np.ndarray] = field(repr=False, compare=False)
    _shown: np.ndarray = field(repr=False, compare=False)
    advice: str = ""
    scenes: int = 0
    """How many of the images are distinct. Near-duplicates count once."""
    changes: list[str] = field(default_factory=list)
    """How their appearance changed, in words such as "darker"."""
    unfamiliar: float = 0.0
    """The share of them that resembles no class of the source."""
    class_mix: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each class, its share of the `source`, and its estimated share of the `target`."""
    source_accuracy: dict[str, float] | None = None
    """On held-out source images, if they have labels: `value`, and `low` and `high` at 90%."""
    estimated_accuracy: dict[str, float] | None = None
    """Likewise on the target. None if most of its images are unfamiliar."""
    _compared: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(
        default_factory=dict, repr=False, compare=False
    )


@torch.inference_mode(False)
def diagnose(
    model: Model,
    source: str | Path,
    target: str | Path,
    *,
    device: str | None = None,
    skip_unreadable: bool = False,
    class_from: str | None = None,
) -> Diagnosis:
    """Test at the 1% level whether the target's images differ from the source's."""
    reading: dict[str, Any] = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    origin = SourceFolder(source, model, device, **reading)
    folder = TargetFolder(target, model, False, origin, device, **reading)
    if len(folder.collection) < 2:
        raise ZooError(f"{target} has one image. A test needs more: 50 are enough.")
    seen = Inspection.of(folder.model, origin, folder, device)
    report, sample = seen.report(SHIFT_TEST), seen.target
    assert report.level and report.p_value and report.recommended
    assert report.image_scores is not None and report.unfamiliar is not None
    worst = sample.distinct[np.argsort(-report.image_scores)[:SHOWN_IMAGES]]
    unfamiliar, explanation = float(report.unfamiliar.mean()), report.explanation
    is_unrelated = unfamiliar > UNRELATED_SHARE and report.level != "none"
    if report.changes:
        explanation += f" They are {_in_a_sentence(list(report.changes))}."
    if unfamiliar >= NOTABLE_SHARE and report.level != "none":
        explanation += f" {unfamiliar:.0%} of them resemble no class of the source."
    on_source, mix = seen.source_accuracy, _class_mix(seen)
    return Diagnosis(
        shifted=report.level != "none",
        level=report.level,
        p_value=report.p_value,
        images=len(sample.batch),
        explanation=explanation,
        recommended=report.recommended,
        surprise=dict(report.surprise or {}),
        most_surprising=[sample.files[place] for place in worst],
        _arrays=report.arrays,
        _shown=_pixels(sample.batch[worst]),
        advice=ADVICE["unrelated" if is_unrelated else report.level],
        scenes=len(sample.distinct),
        changes=list(report.changes or ()),
        unfamiliar=unfamiliar,
        class_mix=mix,
        source_accuracy=vars(on_source) if on_source else None,
        estimated_accuracy=None if is_unrelated else vars(seen.score(worst[:0]).accuracy),
        _compared=_side_by_side(seen),
    )


def _in_a_sentence(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _source_labels(seen: Inspection) -> np.ndarray:
    assert seen.source is not None
    return seen.source.samples[0].labelled(seen.model).labels["class"].cpu().numpy()


def _class_mix(seen: Inspection) -> dict[str, dict[str, float]]:
    """Of the classes that the source has or the model answers."""
    names, labels = seen.model.classes["class"], _source_labels(seen)
    source, target = np.bincount(labels, minlength=len(names)), seen.estimate.class_mix or ()
    return {
        names[k]: {"source": float(source[k] / len(labels)), "target": target[k]}
        for k in np.union1d(labels, seen.answers)
    }


def _side_by_side(seen: Inspection) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For the commonest answers: source images of that class, and target images so answered."""
    assert seen.source is not None
    labels, distinct = _source_labels(seen), seen.target.distinct
    answers, counts = np.unique(seen.answers[distinct], return_counts=True)
    compared = {}
    for k in [k for k in answers[np.argsort(-counts)] if k in labels][:COMPARED_CLASSES]:
        source = seen.source.samples[0].batch[np.flatnonzero(labels == k)[:COMPARED_IMAGES]]
        target = seen.target.batch[distinct[seen.answers[distinct] == k][:COMPARED_IMAGES]]
        compared[seen.model.classes["class"][k]] = (_pixels(source), _pixels(target))
    return compared


def _pixels(images: Batch) -> np.ndarray:
    return to_bytes(images.images).cpu().numpy()
