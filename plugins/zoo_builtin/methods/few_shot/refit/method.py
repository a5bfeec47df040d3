"""Let a few labels move a model as far as they support. `docs/labels.md` describes the method."""

from copy import deepcopy
from dataclasses import replace
from typing import Self

import torch
from pydantic import PositiveFloat, PositiveInt
from scipy.stats import binom
from torch import Tensor

from zoo import Batch, Labelled, Logits, Method, Model, Source, Target, has_gradients
from zoo_builtin.methods.few_shot.refit.corrections import Correction, correct
from zoo_builtin.methods.few_shot.refit.fine_tuning import Examples, fine_tune
from zoo_builtin.methods.few_shot.refit.head import refit_layer
from zoo_builtin.methods.few_shot.refit.replay import keep_images, with_replay
from zoo_builtin.methods.few_shot.refit.stand_ins import describe_classes
from zoo_builtin.nn.heads import classifier, penultimate, require_linear_heads

MOST_UNLABELLED = 2000
JUDGES = 3
"""One label in this many judges whether training the whole network helps."""
LUCK = 0.1
"""The chance that it wins by luck where it does not."""
CHUNK = 64


class Refit(Method):
    """Correct the answers on images like a few labelled ones, and keep the other classes."""

    needs = "heads that end in a linear layer"
    support = "required"
    calibration_options = ("source_images", "replay")

    forget: bool = False
    """Let the classes that the labels leave out go."""
    replay: bool = False
    """Keep source images, to guard the old classes while it learns new ones."""
    steps: PositiveInt = 80
    """On the whole network, if there are enough labels to show that this helps."""
    lr: PositiveFloat = 2e-4
    """Adam's peak rate in those steps."""
    source_images: PositiveInt = 4000
    """At most this many training images stand for the source."""

    @property
    def reference_part(self) -> str | None:  # type: ignore[override]
        """A reference holds no images."""
        return None if self.replay else "refit/1"

    @property
    def needs_source(self) -> bool:
        return False

    def offline(self, shots: int) -> bool:
        return True

    def for_smoke(self) -> Self:
        return replace(self, steps=2, source_images=256)

    def check(self, model: Model) -> None:
        require_linear_heads(model)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        train = source.train[: self.source_images]
        inputs = _inputs(model, [train.batch], has_own_body=False)
        classes = describe_classes(inputs, train.labels["class"], len(model.classes["class"]))
        if not (self.replay and source.validation):
            return classes
        guard = {
            "guard/inputs": _inputs(model, [source.validation.batch], has_own_body=False),
            "guard/labels": source.validation.labels["class"],
        }
        return classes | guard | keep_images(model, source)

    def fit(self, target: Target) -> None:
        assert target.support is not None
        support, batches = target.support, [target.support.batch]
        labels = support.labels["class"]
        self.adapted, self.has_own_body = deepcopy(self.model), False
        if target.stream:
            batches.append(
                target.stream[torch.randperm(len(target.stream)).numpy()[:MOST_UNLABELLED]]
            )
        self.counts = (len(labels), sum(map(len, batches[1:])))
        self.left_out = (
            0 if self.forget else len(self.model.classes["class"]) - len(labels.unique())
        )

        x, found = self._correct(batches, labels)
        # No label could show what training costs a class that they leave out.
        if not self.left_out and self._try_training(support, found.mistakes.to(labels.device)):
            x, found = self._correct(batches, labels)
        layer = classifier(self.adapted.heads["class"])
        refit_layer(layer, x, labels, found, self.calibration, forget=self.forget)
        if self.left_out and "replay/images" in self.calibration and self._can_train():
            known = Examples.of(support), self.calibration
            if trained := with_replay(self.adapted, self.model, *known, self.steps, self.lr):
                self.adapted, self.has_own_body = trained, True

    def _correct(self, batches: list[Batch], labels: Tensor) -> tuple[Tensor, Correction]:
        x = _inputs(self.adapted, batches, has_own_body=self.has_own_body)
        return x, correct(x, classifier(self.adapted.heads["class"])(x), labels)

    def _can_train(self) -> bool:
        """Nothing would keep another head right."""
        return len(self.model.heads) == 1 and has_gradients(self.model, self.model.parameters())

    def _try_training(self, support: Labelled, mistakes: Tensor) -> bool:
        """Train a copy on most labels, and take it if the others show it to be better."""
        judges = support.labels["class"].argsort(stable=True)[1::JUDGES]
        was_wrong = mistakes[judges]
        if not (_is_clear(int(was_wrong.sum()), 0) and self._can_train()):
            return False
        examples, trained = Examples.of(support), deepcopy(self.adapted)
        teaches = torch.ones_like(mistakes).index_fill(0, judges, False)
        fine_tune(trained, examples.at(teaches), self.steps, self.lr)
        is_right = examples.at(judges).hits(trained)
        if _is_clear(int((is_right & was_wrong).sum()), int((~is_right & ~was_wrong).sum())):
            self.adapted, self.has_own_body = trained, True
        return self.has_own_body

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        if self.has_own_body:
            return self.adapted(batch.images)
        return self.adapted.classify(batch.features)

    def explain(self) -> str:
        labelled, unlabelled = self.counts
        text = f"It refitted {'the whole network' if self.has_own_body else 'the classifier'}"
        text += f" to {labelled:,} labelled images"
        text += f" and the clusters of {unlabelled:,} others." if unlabelled else "."
        if self.left_out and self.has_own_body:
            text += " It replayed source images."
        if self.left_out:
            text += f" It guarded the classes that the labels leave out: {self.left_out:,}."
        return text

    def export(self) -> Model:
        return self.adapted


def _is_clear(wins: int, losses: int) -> bool:
    """The sign test."""
    return bool(binom.sf(wins - 1, wins + losses, 0.5) < LUCK)


@torch.no_grad()
def _inputs(model: Model, batches: list[Batch], *, has_own_body: bool) -> Tensor:
    """Of the last layer. A batch's cached features are those of the body that the method got."""
    parts = [part for batch in batches for part in batch.split(CHUNK)]
    features = [model.features(part.images) if has_own_body else part.features for part in parts]
    return penultimate(model.heads["class"], model.neck(torch.cat(features)))
