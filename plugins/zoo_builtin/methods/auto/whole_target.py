"""What `auto` does when it has the whole target at once, as it has a folder."""

from copy import deepcopy
from math import ceil

import torch
from torch import nn

from zoo import Batch, Logits, Method, Model, Target, Task, batch_norms, has_gradients
from zoo_builtin.methods.auto.clustering import features_of, refit_head, trained_on_clusters
from zoo_builtin.methods.auto.learner import Learner
from zoo_builtin.methods.auto.objective import WINDOW, answer_shares, effective_classes
from zoo_builtin.methods.auto.reference import UnitReference
from zoo_builtin.methods.auto.verdicts import VERDICTS
from zoo_builtin.nn.heads import classifier
from zoo_builtin.stats.detector import judge_folder

EPOCHS = 4
MOST_STEPS = 150
CLUSTERED_IMAGES = 1200
IMAGES_A_CLUSTER = 10
"""With fewer for each class, an image's neighbours are of other classes."""
LEAST_COVERAGE = 0.7
"""The answers must show this share of the source's effective classes, or clusters would split."""


class WholeTarget(Method):
    """Take the stream's steps for a few epochs, and then learn from the target's own clusters.

    It reweights no class: a saved model that did would miss the rare ones.
    """

    images: bool = True
    """As `auto` has it."""

    def start(self) -> None:
        self.reference = UnitReference.restore(self.calibration)
        self.learner: Learner | None = None
        self.is_clustered = False

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        verdict = judge_folder(self.calibration, target.stream)
        scenes = target.stream[verdict.scenes]
        if self.images and verdict.shifted and len(scenes) > 1:
            self.learner = Learner(self.model, self._source, self.reference)
            _take_steps(self.learner, scenes)
            self.is_clustered = self._fit_clusters(scenes[:CLUSTERED_IMAGES])

    def _fit_clusters(self, scenes: Batch) -> bool:
        """Train a network with batch normalisation, or else refit the head, where that is safe."""
        model, classes = self.model, effective_classes(self.reference.mix)
        if not 2.5 < classes <= len(scenes) / IMAGES_A_CLUSTER:
            return False
        features = features_of(model, scenes)
        with torch.no_grad():
            logits = model.classify(features)["class"]
        if effective_classes(answer_shares(logits)) < LEAST_COVERAGE * classes:
            return False
        if batch_norms(model.body) and has_gradients(model, model.parameters()):
            self.model = trained_on_clusters(model, scenes)
        elif isinstance(classifier(model.heads["class"]), nn.Linear):
            refit_head(model, features)
        else:
            return False
        return True

    @property
    def is_changed(self) -> bool:
        """Whether the model differs from the source."""
        return self.is_clustered or bool(self.learner and self.learner.has_begun)

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        return self.model(batch.images) if self.is_changed else batch.logits

    @property
    def trains_on_target(self) -> bool:
        return self.is_clustered or bool(self.learner and self.learner.is_trained)

    @property
    def trains_for_consistency(self) -> bool:
        return self.is_clustered

    def export(self) -> Model:
        return deepcopy(self.model).requires_grad_(False)

    def explain(self) -> str:
        if not self.learner:
            return "It found that the images' appearance is as ever, so the model is unchanged."
        said = [f"It found that {VERDICTS[True, False]}."]
        if self.learner.has_begun or not self.is_clustered:
            said.append(self.learner.account())
        if self.is_clustered:
            said.append("The images show most classes, so it trained the model on their clusters.")
        return " ".join(said)


def _take_steps(learner: Learner, scenes: Batch) -> None:
    """At a falling rate, so that the last model is a settled one."""
    generator, count = torch.Generator().manual_seed(0), ceil(len(scenes) / WINDOW)
    epochs = (torch.randperm(len(scenes), generator=generator) for _ in range(EPOCHS))
    batches = [batch for order in epochs for batch in order.tensor_split(count)][:MOST_STEPS]
    with Task("Adapting to the images", len(batches)) as task:
        for step, batch in enumerate(batches):
            learner.step(scenes[batch.numpy()].images, pace=1 - step / len(batches))
            task.advance()
            if not learner.has_begun:  # The images do not surprise it.
                break
