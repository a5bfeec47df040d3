"""Find out whether a folder differs from a model's source, and how."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from zoo import registry
from zoo.contracts.model import Model
from zoo.contracts.monitor import Monitor
from zoo.data.folders import Sample, open_folder, subsample
from zoo.data.images import to_bytes
from zoo.errors import ZooError
from zoo.jobs.preparation import frozen_copy, parse_component
from zoo.jobs.source import SourceFolder, SourceSample
from zoo.progress import note

MONITOR = f"{registry.DISTRIBUTION}:shift_test"
TARGET_PIXELS = 2**25
"""It reads as many target images as have this many pixels, within the next two bounds."""
FEWEST_IMAGES = 1000
MOST_IMAGES = 5000
SHOWN_IMAGES = 10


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
    monitor = parse_component(Monitor, MONITOR, "")
    reading = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    folder = SourceFolder(source, model, **reading)
    dataset, collection = open_folder(target, "Target", None, labels=False, **reading)
    if len(collection) < 2:
        raise ZooError(f"{target} has one image. A test needs more: 50 are enough.")
    folder.refuse_as_target(collection)
    most = min(max(TARGET_PIXELS // model.size**2, FEWEST_IMAGES), MOST_IMAGES)
    if len(collection) > most:
        note(f"Testing a sample of {most:,} of the {len(collection):,} images")
    frozen = frozen_copy(model, device)
    sample = Sample.of(dataset, collection, subsample(np.arange(len(collection)), most), frozen)
    report = SourceSample(folder, frozen).report(monitor, sample)
    assert (
        report.level and report.p_value and report.recommended and report.image_scores is not None
    )
    worst = np.argsort(-report.image_scores)[:SHOWN_IMAGES]
    return Diagnosis(
        shifted=report.level != "none",
        level=report.level,
        p_value=report.p_value,
        images=len(sample.batch),
        explanation=report.explanation,
        recommended=report.recommended,
        surprise=dict(report.surprise or {}),
        most_surprising=[(sample.collection.files or [])[place] for place in worst],
        _arrays=report.arrays,
        _shown=to_bytes(sample.batch[worst].images).cpu().numpy(),
    )
