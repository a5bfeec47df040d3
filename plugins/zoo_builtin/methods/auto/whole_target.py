"""What `auto` does when it has the whole target at once, as it has a folder."""

from copy import deepcopy
from math import ceil

import torch

from zoo import Batch, Logits, Method, Model, Target, Task
from zoo_builtin.methods.auto.learner import Learner
from zoo_builtin.methods.auto.objective import WINDOW
from zoo_builtin.methods.auto.units import UnitReference
from zoo_builtin.methods.auto.verdicts import VERDICTS
from zoo_builtin.stats.detector import judge_folder

EPOCHS = 4
MOST_STEPS = 200
CORRECTION_IMAGES = 128


class WholeTarget(Method):
    """Take the stream's steps for a few epochs, at a falling rate, and keep the last model.

    It reweights no class: a saved model that did would miss the rare ones.
    """

    images: bool = True
    """As `auto` has it."""

    def start(self) -> None:
        self.learner: Learner | None = None

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        verdict = judge_folder(self.calibration, target.stream)
        scenes = target.stream[verdict.scenes]
        if not (self.images and verdict.shifted and len(scenes) > 1):
            return
        self.learner = Learner(self.model, self._source, UnitReference.restore(self.calibration))
        self.learner.correct(scenes[:CORRECTION_IMAGES].images)
        generator, count = torch.Generator().manual_seed(0), ceil(len(scenes) / WINDOW)
        epochs = (torch.randperm(len(scenes), generator=generator) for _ in range(EPOCHS))
        batches = [batch for order in epochs for batch in order.tensor_split(count)]
        batches = batches[: MOST_STEPS if self.learner.trained else 0]
        with Task("Adapting to the images", len(batches)) as task:
            for step, batch in enumerate(batches):
                self.learner.step(scenes[batch.numpy()].images, pace=1 - step / len(batches))
                task.advance()
                if not self.learner.has_begun:  # The images do not surprise it.
                    break

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        return self.model(batch.images) if self.learner and self.learner.has_begun else batch.logits

    @property
    def trains_on_target(self) -> bool:
        return bool(self.learner and self.learner.steps)

    def export(self) -> Model:
        return deepcopy(self.model).requires_grad_(False)

    def explain(self) -> str:
        if not self.learner:
            return "It found that the images' appearance is as ever, so the model is unchanged."
        return f"It found that {VERDICTS[True, False]}. {self.learner.account()}"
