"""What every backbone must do."""

from collections.abc import Callable
from unittest import SkipTest

import torch
from torch import Tensor

from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError
from zoo.testing.bench import alike, require

SIZES = (32, 224)


def built(backbone: Backbone) -> tuple[Model, Tensor]:
    """With random weights, at the first size that it takes; and some images."""
    for size in SIZES:
        torch.manual_seed(0)
        try:
            model = Model(backbone.for_smoke(), size, {"class": ["a", "b", "c"]})
        except ZooError as error:
            refusal = error
        else:
            return model.eval(), torch.rand(4, 3, size, size)
    raise SkipTest(f"It refuses images of {SIZES} px: {refusal}")


def outputs_are_finite(backbone: Backbone) -> None:
    model, images = built(backbone)
    features = model.features(images)
    require(features.shape == (len(images), model.width), "Its features are not (images, width).")
    require(model.classify(features)["class"].isfinite().all(), "Some logits are not finite.")


def batches_of_one_work(backbone: Backbone) -> None:
    model, images = built(backbone)
    together = {head: logits[:1] for head, logits in model(images).items()}
    require(alike(model(images[:1]), together, 1e-4), "An image's logits depend on its batch.")


def a_seed_reproduces(backbone: Backbone) -> None:
    first, second = (model(images) for model, images in (built(backbone), built(backbone)))
    require(alike(first, second), "Two builds differ. Draw random numbers from torch alone.")


def inputs_stay_unchanged(backbone: Backbone) -> None:
    model, images = built(backbone)
    with torch.no_grad():
        for stage in range(len(model.stages)):
            entering = model.features(images, 0, stage)
            before = entering.clone()
            model.stages[stage](entering)
            require(torch.equal(before, entering), f"Its stage {stage} overwrites its input.")


CHECKS: list[Callable[[Backbone], None]] = [
    outputs_are_finite,
    batches_of_one_work,
    a_seed_reproduces,
    inputs_stay_unchanged,
]
