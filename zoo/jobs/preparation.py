"""Make a method ready for a user's model and source folder."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from zoo.contracts.method import Method, Source
from zoo.contracts.model import Model
from zoo.contracts.monitor import Monitor
from zoo.contracts.training import Training
from zoo.data.activations import Activations
from zoo.data.decode import has_labels
from zoo.data.folders import (
    Sample,
    list_images,
    rank_in_class,
    subsample,
    train_and_validation,
    unknown_classes,
)
from zoo.data.tensor_files import weights_digest
from zoo.device import find_device, move_to
from zoo.engine.calibration import Calibrations
from zoo.errors import ZooError
from zoo.files import cache_folder
from zoo.identity import digest
from zoo.progress import note
from zoo.recipe.document import Mistakes, parse
from zoo.recipe.options import C, build

SOURCE_PIXELS = 2**24
"""It reads as many source images as have this many pixels, within the next two bounds."""
FEWEST_IMAGES = 500
MOST_IMAGES = 4000


def parse_component(contract: type[C], component: str | C, where: str) -> C:
    """A component by name, or as a recipe would write it: `{use: tent, lr: 1e-3}`."""
    if not isinstance(component, str):
        return component
    mistakes = Mistakes()
    built = build(contract, parse(component, lambda line: where, Path.cwd(), mistakes), mistakes)
    mistakes.raise_any()
    assert built is not None
    return built


def refuse_unfit(method: Method, model: Model) -> None:
    """Raise unless the method can work on a finished model, and on this one."""
    if len(phases := method.training(usual := Training())) > 1 or phases[0] is not usual:
        raise ZooError("This method trains a source model of its own. Run it in a recipe.")
    try:
        method.check(deepcopy(model))
    except ZooError as error:
        raise ZooError(f"The method cannot adapt this model: {error}") from error


@torch.inference_mode(False)
def frozen_copy(model: Model, device: str | None) -> Activations:
    """A float32 copy of the model on the device. Statistics and steps need that precision."""
    return Activations(
        move_to(deepcopy(model).float(), find_device(device)).eval().requires_grad_(False)
    )


class SourceFolder:
    """The images that a model was trained on."""

    def __init__(self, folder: str | Path, model: Model, *, skip_unreadable: bool) -> None:
        self.dataset, self.collection = list_images(folder, skip_unreadable=skip_unreadable)
        self.train, self.validation = train_and_validation(self.collection)
        unknown = unknown_classes(model, self.collection.classes)
        if len(unknown) == len(self.collection.classes["class"]):
            problem = "none of the model's classes" if has_labels(self.collection) else "no labels"
            note(f"The source has {problem}, so the model's own answers stand for them.")
        elif unknown:
            raise ZooError(
                f"{folder} has classes that the model lacks: {', '.join(unknown[:8])}. "
                "The source is the images that the model was trained on."
            )

    def calibration(self, component: Method | Monitor, source: Activations) -> dict[str, Tensor]:
        """What the component reads from the model and from a sample of these images. Cached."""
        return Calibrations(source.model, lambda: self._sampled(source)).of(component)

    def _sampled(self, source: Activations) -> tuple[Source, Path]:
        model = source.model
        most = min(max(SOURCE_PIXELS // model.size**2, FEWEST_IMAGES), MOST_IMAGES)
        kept = subsample(self.train, most)
        # No class may be left out, or it would pass for a new one.
        firsts = self.train[rank_in_class(self.collection.labels["class"][self.train]) < 2]
        kept = subsample(np.union1d(kept, firsts), len(self.train))
        train, validation = (
            Sample.of(self.dataset, self.collection, positions, source)
            for positions in (kept, subsample(self.validation, most // 4))
        )
        key = digest(
            weights_digest(model), model.classes, train.fingerprint, validation.fingerprint
        )
        return Source(train.labelled(model), validation.labelled(model)), cache_folder(
            "models", key
        )
