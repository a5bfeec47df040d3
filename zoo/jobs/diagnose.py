"""Find out whether a folder differs from a model's source, and how."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from zoo import registry
from zoo.contracts.method import Method, Target
from zoo.contracts.model import Model
from zoo.data.folders import Sample, list_images, subsample
from zoo.data.images import to_bytes
from zoo.errors import ZooError
from zoo.jobs.preparation import SourceFolder, frozen_copy, parse_component
from zoo.progress import note

METHOD = f"{registry.DISTRIBUTION}:shift_test"
TARGET_PIXELS, FEWEST, MOST = 2**25, 1000, 5000
"""It reads as many target images as have this many pixels, within these bounds."""
SHOWN = 10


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


def diagnose(
    model: Model,
    source: str | Path,
    target: str | Path,
    *,
    device: str | None = None,
    skip_unreadable: bool = False,
) -> Diagnosis:
    """Test at the 1% level whether the target's images differ from the source's."""
    options = parse_component(Method, METHOD, "")
    dataset, collection = list_images(target, labels=False, skip_unreadable=skip_unreadable)
    if len(collection) < 2:
        raise ZooError(f"{target} has one image. A test needs more: 50 are enough.")
    folder, fixed = (
        SourceFolder(source, model, skip_unreadable=skip_unreadable),
        frozen_copy(model, device),
    )
    most = min(max(TARGET_PIXELS // model.size**2, FEWEST), MOST)
    if len(collection) > most:
        note(f"Testing a sample of {most:,} of the {len(collection):,} images")
    sample = Sample.of(dataset, collection, subsample(np.arange(len(collection)), most), fixed)
    test = options.begin(fixed.model, folder.calibration(options, fixed))
    test.fit(Target(stream=sample.batch))

    found = test.arrays()
    worst = np.argsort(-found["image_surprise"])[:SHOWN]
    return Diagnosis(
        shifted=found["level"].item() != "none",
        level=found["level"].item(),
        p_value=float(found["p_value"]),
        images=len(sample.batch),
        explanation=test.explain(),
        recommended=found["recommended"].item(),
        surprise={
            name.removeprefix("surprise/"): float((units > found["alpha"]).mean())
            for name, units in found.items()
            if name.startswith("surprise/")
        },
        most_surprising=[(sample.collection.files or [])[place] for place in worst],
        _arrays=found,
        _shown=to_bytes(sample.batch[worst].images).cpu().numpy(),
    )
