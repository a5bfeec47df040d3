"""Few-shot adaptation of just what changed, in one fit.

If the support set looks unlike the source, the first two layers take steps of Adam. Besides the
cross-entropy, the last two stages must give each image the mean activations that the source gave
its class: thousands of targets an image, where a label is one. Images of new classes have no such
mean, so together they must restore the source's mean and deviation at each position. A few source
images join each step. Networks of over eight layers take steps a tenth as large; if they have batch
normalisation, its statistics are corrected first and no source images are replayed.

If there are new classes, or the support set looks as before but is classified clearly worse than
the source, the classifier is refitted. It learns from draws around each class's mean feature, with
variations borrowed from the source's classes, and from the source's own features. Otherwise nothing
changes. So a change that leaves the image statistics alone, such as a rotation, gets only a new
classifier, which from a few images a class may be worse than the old one.

It was developed on `cnn5` with up to 5 shots, tried once on a ResNet-18, and never on a ViT.
"""

from copy import deepcopy
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from zoo import Batch, Labelled, Logits, Method, Model, Source, Target, batch_norms
from zoo_builtin.methods.few_shot.base import distances
from zoo_builtin.methods.few_shot.surprise_plus.classifier import refit_classifier
from zoo_builtin.methods.few_shot.surprise_plus.first_layers import (
    can_repair,
    is_deep,
    repair_first_layers,
)
from zoo_builtin.nn.heads import require_linear_heads
from zoo_builtin.nn.moments import restore_moments
from zoo_builtin.stats.source_summary import SourceSummary, source_model_accuracy, summarise

MOMENT_IMAGES = 256
"""At most this many support images correct batch normalisation's statistics."""


class SurprisePlus(Method):
    """Repair the first layers if the images look new, and the classifier if the classes are."""

    needs = "heads that end in a linear layer"
    support = "required"
    calibration_options = ("source_images",)

    steps: PositiveInt = 60
    """Steps on the first layers."""
    restoration: bool = True
    """Also ask the later layers for the activations that the source gave them."""
    replay: bool = True
    """Mix a few source images into each step, so that the source is not forgotten."""
    source_share: Annotated[float, Field(ge=0, lt=1)] = 0.001
    """The source's weight when the classifier is refitted. Raise it if old classes still come."""
    source_images: PositiveInt = 3000
    """At most this many training images describe the source."""

    def for_smoke(self) -> Self:
        return replace(self, steps=2, source_images=256)

    def check(self, model: Model) -> None:
        require_linear_heads(model)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return summarise(model, source, self.source_images)

    def fit(self, target: Target) -> None:
        assert target.support is not None
        support, source = target.support, SourceSummary.restore(self.calibration)
        labels, classes = support.labels["class"], len(self.model.classes["class"])
        known = source.labels["class"].bincount(minlength=classes) > 0
        self.adapted = deepcopy(self.model)
        self.is_shifted = source.statistics.differ(source.statistics.points(support.batch))
        self.new_classes = len(labels[~known[labels]].unique())
        self.is_repaired = self.is_shifted and can_repair(self.model)
        if self.is_repaired:
            if corrected := is_deep(self.model) and bool(batch_norms(self.model)):
                sample = support[:MOMENT_IMAGES]
                mix = sample.labels["class"].bincount(minlength=classes) / len(sample)
                restore_moments(self.adapted, self.model, source.moments, sample.batch.images, mix)
            # Corrected statistics no longer suit source images, so those are not replayed.
            options = {"restoration": self.restoration, "replay": self.replay and not corrected}
            repair_first_layers(self.adapted, support, known, source, self.steps, **options)
        self.is_refitted = bool(self.new_classes) or (
            not self.is_repaired and _does_worse(support, source)
        )
        if self.is_refitted:
            refit_classifier(self.adapted, support, source, self.source_share)

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        if self.is_repaired:
            return self.adapted(batch.images)
        return self.adapted.classify(batch.features)

    @property
    def trains_on_target(self) -> bool:
        return self.is_repaired or self.is_refitted

    def explain(self) -> str:
        repairs = []
        if self.is_repaired:
            repairs.append("The images look new, so it repaired the first layers.")
        if self.new_classes:
            repairs.append(f"It taught the classifier new classes: {self.new_classes}.")
        if self.is_refitted and not repairs:
            looks = "new and" if self.is_shifted else "familiar but"
            return f"The images look {looks} are often missed, so it refitted the classifier."
        return " ".join(repairs) or "The model does as well as on the source, so it is unchanged."

    def arrays(self) -> dict[str, np.ndarray]:
        return distances(self.model, self.adapted)

    def export(self) -> Model:
        return self.adapted


def _does_worse(support: Labelled, source: SourceSummary) -> bool:
    """Whether a head is two standard errors, and one image, below its source accuracy."""
    for head, found in source_model_accuracy(support).items():
        usual, count = source.accuracy[head], len(support)
        if found < usual - 2 * (usual * (1 - usual) / count).sqrt() - 1 / count:
            return True
    return False
