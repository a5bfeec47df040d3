"""Few-shot adaptation of just what changed, in one fit."""

from copy import deepcopy
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from zoo import Batch, Labelled, Logits, Method, Model, Source, Target
from zoo_builtin.methods.few_shot.base import distances
from zoo_builtin.methods.few_shot.surprise_plus.classifier import refit_classifier
from zoo_builtin.methods.few_shot.surprise_plus.first_layers import is_deep, repair_first_layers
from zoo_builtin.methods.few_shot.surprise_plus.source import describe_source
from zoo_builtin.nn.heads import require_linear_heads
from zoo_builtin.nn.moments import balanced, restore_moments
from zoo_builtin.nn.norms import batch_norms
from zoo_builtin.stats.image_statistics import Looks


class SurprisePlus(Method):
    """Repair the first layers if the images look new, and the classifier if the classes are."""

    needs = "heads that end in a linear layer"
    support = "required"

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
        usual = {f"accuracy/{head}": own for head, own in _accuracy(source.validation).items()}
        return describe_source(model, balanced(source.train, self.source_images)) | usual

    def fit(self, target: Target) -> None:
        assert target.support is not None
        support, stored = target.support, self.calibration
        labels, classes = support.labels["class"], len(self.model.classes["class"])
        known = stored["labels/class"].bincount(minlength=classes) > 0
        looks, self.adapted = Looks.restore(stored), deepcopy(self.model)
        self.altered = looks.excess(looks.points(support.batch)) > 1
        self.new = len(labels[~known[labels]].unique())
        if self.altered:
            # Corrected statistics no longer suit source images, so those are not replayed.
            if corrected := is_deep(self.model) and bool(batch_norms(self.model)):
                some = support[:256]
                mix = some.labels["class"].bincount(minlength=classes) / len(some)
                restore_moments(self.adapted, self.model, stored, some.batch.images, mix)
            options = {"restoration": self.restoration, "replay": self.replay and not corrected}
            repair_first_layers(self.adapted, support, known, stored, self.steps, **options)
        self.refitted = bool(self.new) or (not self.altered and self._does_worse(support))
        if self.refitted:
            refit_classifier(self.adapted, support, stored, self.source_share)

    def _does_worse(self, support: Labelled) -> bool:
        """Whether a head is two standard errors, and one image, below its source accuracy."""
        for head, found in _accuracy(support).items():
            usual, count = self.calibration[f"accuracy/{head}"], len(support)
            if found < usual - 2 * (usual * (1 - usual) / count).sqrt() - 1 / count:
                return True
        return False

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        return self.adapted(batch.images) if self.altered else self.adapted.classify(batch.features)

    def explain(self) -> str:
        repairs = ["The images look new, so it repaired the first layers."] * self.altered
        if self.new:
            repairs.append(f"It taught the classifier new classes: {self.new}.")
        if self.refitted and not repairs:
            return "The images look familiar but are often missed, so it refitted the classifier."
        return " ".join(repairs) or "The model does as well as on the source, so it is unchanged."

    def arrays(self) -> dict[str, np.ndarray]:
        return distances(self.model, self.adapted)

    def export(self) -> Model:
        return self.adapted


def _accuracy(images: Labelled) -> dict[str, Tensor]:
    """The source model's, for each head."""
    logits = images.batch.logits
    return {h: (logits[h].argmax(1) == own).float().mean() for h, own in images.labels.items()}
