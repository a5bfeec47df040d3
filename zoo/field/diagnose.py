"""Find out whether a folder differs from the images on which a model is right, and how."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from zoo.core import defaults
from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Monitor
from zoo.core.errors import ZooError
from zoo.core.outputs import unused
from zoo.engine.preparation import parse_component, refuse_uncalibrated
from zoo.field.exhibits import Exhibits
from zoo.field.finding import Kind, answer_shares, clear_loss, in_words, what_changed
from zoo.field.inspection import Inspection
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder

Level = Literal["none", "low", "high"]

LEVELS: dict[Kind, Level] = {
    "none": "none",
    "appearance": "low",
    "mix": "high",
    "unfamiliar": "high",
    "accuracy": "none",
}
"""An estimate alone shows no shift."""
NEED_LABELS = ("unfamiliar", "accuracy")
SHOWN_IMAGES = 10
FIRST_LABELS = 50
TELLING_GAP = 0.25
"""The map tells where a change acts if the first and last layers' shares differ by this much."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """How a target differs from the source, or from the images that the model was adapted to."""

    finding: Kind
    """What changed: `appearance`, the `mix` of classes, `unfamiliar` things, `accuracy` alone."""
    explanation: str
    """The finding, in a sentence."""
    certainty: str
    """How sure it is, in a sentence."""
    advice: str
    command: str
    """What to run next."""
    recommended: str
    """A method's name."""
    shifted: bool
    level: Level
    """`low` is a change of appearance, and `high` one of the mix or to unfamiliar things."""
    p_value: float
    """Of the hypothesis that the images' appearance is unchanged."""
    images: int
    """How many of the target's were read."""
    scenes: int
    """How many of them are distinct. Near-duplicates count once."""
    changes: list[str]
    """How their appearance changed, in words such as "darker"."""
    unfamiliar: float | None
    """The share of them that resembles no class that the model knows."""
    unfamiliar_images: list[str]
    """The paths of the least familiar of those."""
    most_surprising: list[str]
    """The paths of the images that are least like the source's."""
    class_mix: dict[str, dict[str, float]]
    """Each class's share of the `source`, and of the model's answers on the `target`."""
    source_accuracy: dict[str, float] | None
    """On held-out source images, if that was measured: `value`, and `low` and `high` at 90%."""
    estimated_accuracy: dict[str, float] | None
    """Likewise on the target, without labels."""
    cannot_tell: str | None
    """Why there is no estimate."""
    loss: dict[str, float] | None
    """The first less the second, if a loss shows and is not just that of another mix."""
    surprise: dict[str, float]
    """For each layer from the input on, the share of surprised units. It takes source images."""
    surprise_reading: str
    """What that map says. It is empty where the map tells nothing."""
    exhibits: Exhibits = field(repr=False, compare=False)
    """Images for a page."""

    def facts(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {name: value for name, value in vars(self).items() if name != "exhibits"}


@torch.inference_mode(False)
def diagnose(
    model: Model,
    source: str | Path | None = None,
    target: str | Path | None = None,
    *,
    device: str | None = None,
    skip_unreadable: bool = False,
    class_from: str | None = None,
    spell: Callable[..., str] | None = None,
) -> Diagnosis:
    """Say what has changed in the target's images, if anything, and what to do next.

    `source` holds the images that the model was trained on. A model with a reference needs none.
    `spell` turns a command's name and arguments into a line for a shell that names the model.
    """
    if target is None:
        raise ZooError("Name the images to diagnose: zoo.diagnose(model, target=folder).")
    test = parse_component(Monitor, defaults.SHIFT_TEST, "")
    refuse_uncalibrated(test, model, has_source=source is not None)
    reading: dict[str, Any] = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    origin = None if source is None else SourceFolder(source, model, device, **reading)
    folder = TargetFolder(target, model, False, origin, device, **reading)
    if len(folder.collection) < 2:
        raise ZooError(f"{target} has one image. A test needs more: 50 are enough.")
    seen = Inspection.of(folder.model, origin, folder, device)
    kind, looks, sample = what_changed(seen), seen.report(defaults.SHIFT_TEST), seen.target
    assert looks.p_value is not None and looks.image_scores is not None
    strangest, odd = _least_familiar(seen)
    if kind == "appearance" or not len(strangest):
        strangest = sample.distinct[np.argsort(-looks.image_scores)]
    surprise, files = _surprise(seen), sample.files
    before, now = seen.source_accuracy, seen.estimated_accuracy
    loss = None if kind == "mix" else clear_loss(seen)
    is_unrelated = kind == "unfamiliar" and seen.is_unrelated
    command, arguments = _next_step(kind, source, target, len(sample.distinct))
    return Diagnosis(
        finding=kind,
        **vars(in_words(kind, seen)),
        command=(spell or _spelled)(command, *arguments),
        recommended=_method_for(kind, is_unrelated=is_unrelated),
        shifted=LEVELS[kind] != "none",
        level=LEVELS[kind],
        p_value=looks.p_value,
        images=len(sample.batch),
        scenes=len(sample.distinct),
        changes=list(looks.changes or ()),
        unfamiliar=seen.unfamiliar,
        unfamiliar_images=[files[place] for place in odd[:SHOWN_IMAGES]],
        most_surprising=[files[place] for place in strangest[:SHOWN_IMAGES]],
        class_mix=_class_mix(seen),
        source_accuracy=vars(before) if before else None,
        estimated_accuracy=vars(now) if now else None,
        cannot_tell=seen.estimate.cannot_tell,
        loss=vars(loss) if loss else None,
        surprise=surprise,
        surprise_reading="" if kind not in ("appearance", "unfamiliar") else _read_map(surprise),
        exhibits=Exhibits.of(seen, odd),
    )


def _least_familiar(seen: Inspection) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the scenes, least familiar first: all, and those that resemble no class."""
    distinct = seen.target.distinct
    if seen.unfamiliar is None:
        return distinct[:0], distinct[:0]
    report = seen.report(defaults.UNFAMILIAR)
    assert report.image_scores is not None and report.unfamiliar is not None
    order = np.argsort(-report.image_scores)
    return distinct[order], distinct[order[report.unfamiliar[order]]]


def _method_for(kind: Kind, *, is_unrelated: bool) -> str:
    if kind == "none" or is_unrelated:
        return "static"
    method = defaults.SEMI_SUPERVISED_METHOD if kind in NEED_LABELS else defaults.STREAM_METHOD
    return method.rpartition(":")[2]


def _next_step(
    kind: Kind, source: str | Path | None, target: str | Path, scenes: int
) -> tuple[str, list[str | Path | int]]:
    """A command's name and arguments."""
    given = [] if source is None else ["--source", source]
    if kind == "none":
        return "predict", [target, *given, "--out", unused(Path("predictions.csv"))]
    if kind in NEED_LABELS:
        budget = min(FIRST_LABELS, scenes)
        return "label", [target, *given, "--budget", budget, "--out", unused(Path("labels.csv"))]
    # No folder's name was read as a class here, so none may become one there.
    out = unused(Path("adapted.safetensors"))
    return "adapt", [*given, "--target", target, "--no-labels", "--out", out]


def _spelled(command: str, *arguments: str | Path | int) -> str:
    return shlex.join(["zoo", command, "MODEL", *map(str, arguments)])


def _class_mix(seen: Inspection) -> dict[str, dict[str, float]]:
    """Of the classes that the source has or the model answers."""
    names, before, now = seen.model.classes["class"], seen.source_mix, answer_shares(seen)
    if before is None:
        return {}
    return {
        names[k]: {"source": float(before[k]), "target": float(now[k])}
        for k in np.flatnonzero(before + now)
    }


def _surprise(seen: Inspection) -> dict[str, float]:
    """An adapted model's units no longer expect the source, so it gets no map."""
    if seen.source is None or (seen.reference and seen.reference.written_by == "adapt"):
        return {}
    return dict(seen.report(defaults.SURPRISE_MAP).surprise or {})


def _read_map(surprise: Mapping[str, float]) -> str:
    shares = np.array(list(surprise.values()) or [0])
    third = max(len(shares) // 3, 1)
    early, late = shares[:third].mean(), shares[-third:].mean()
    if abs(early - late) < TELLING_GAP:
        return ""
    where = "fades on its way to the answer" if early > late else "grows on its way to the answer"
    return (
        "A unit is surprised if it responds to these images otherwise than to the source's. "
        f"{early:.0%} of the first layers' units are, and {late:.0%} of the last layers', "
        f"so the change {where}."
    )
