"""Let a few labels move a model as far as they support. `docs/labels.md` describes the method."""

from copy import deepcopy
from dataclasses import replace
from typing import Self

import torch
from pydantic import PositiveFloat, PositiveInt
from scipy.stats import binom, chisquare
from torch import Tensor

from zoo import Batch, Logits, Method, Model, Source, Target, batch_norms, has_gradients
from zoo_builtin.methods.few_shot.refit.body import self_train
from zoo_builtin.methods.few_shot.refit.corrections import Correction, correct
from zoo_builtin.methods.few_shot.refit.fine_tuning import Examples, as_bytes
from zoo_builtin.methods.few_shot.refit.head import refit_layer
from zoo_builtin.methods.few_shot.refit.replay import keep_images, with_replay
from zoo_builtin.methods.few_shot.refit.stand_ins import describe_classes
from zoo_builtin.nn.heads import classifier, penultimate, require_linear_heads

MOST_UNLABELLED = 2000
FEWEST_FOR_BODY = 32
"""Fewer images cannot train the body."""
LEAST_ERROR = 0.1
"""A model that errs less is not worth the risk of self-training."""
LUCK = 0.05
"""The level of the two tests that decide on self-training."""
COVERED_SHARE = 2 / 3
"""If evenly spread labels name this share of the classes, the others are taken to be there too."""
LABELS_TO_KEEP = 5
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
    """On the whole network, if the last layer is not enough."""
    lr: PositiveFloat = 4e-4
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
        if not source.validation:
            return classes
        answers = source.validation.batch.logits["class"].argmax(1)
        classes["error"] = (answers != source.validation.labels["class"]).float().mean()
        if not self.replay:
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
        self.adapted, self.has_own_body, self.is_self_trained = deepcopy(self.model), False, False
        if target.stream:
            batches.append(
                target.stream[torch.randperm(len(target.stream)).numpy()[:MOST_UNLABELLED]]
            )
        self.counts = (len(labels), sum(map(len, batches[1:])))
        self.left_out = (
            0 if self.forget else len(self.model.classes["class"]) - len(labels.unique())
        )

        x, found = self._correct(batches, labels)
        stored = self.calibration
        if self._should_self_train(labels, found.mistakes):
            self._self_train(batches, labels)
            # The body now knows the labelled images by heart, and the source's features are stale.
            x, after = self._correct(batches, labels)
            found, stored = after._replace(mistakes=found.mistakes), {}
        layer = classifier(self.adapted.heads["class"])
        refit_layer(layer, x, labels, found, stored, forget=self.forget)
        if self.left_out and "replay/images" in stored and self._can_train():
            known = Examples.of(support), stored
            if trained := with_replay(self.adapted, self.model, *known, self.steps, self.lr):
                self.adapted, self.has_own_body = trained, True

    def _correct(self, batches: list[Batch], labels: Tensor) -> tuple[Tensor, Correction]:
        x = _inputs(self.adapted, batches, has_own_body=self.has_own_body)
        return x, correct(x, classifier(self.adapted.heads["class"])(x), labels)

    def _can_train(self) -> bool:
        """Nothing would keep another head right."""
        return len(self.model.heads) == 1 and has_gradients(self.model, self.model.parameters())

    def _should_self_train(self, labels: Tensor, mistakes: Tensor) -> bool:
        """Whether corrections leave the model clearly worse than usual, and it is safe to try."""
        usual = max(float(self.calibration.get("error", 0)), LEAST_ERROR)
        if binom.sf(int(mistakes.sum()) - 1, len(labels), usual) > LUCK:
            return False
        counts = labels.bincount(minlength=len(self.model.classes["class"]))
        is_suited = bool(batch_norms(self.model)) and sum(self.counts) >= FEWEST_FOR_BODY
        return is_suited and _holds_every_class(counts.cpu()) and self._can_train()

    def _self_train(self, batches: list[Batch], labels: Tensor) -> None:
        images = torch.cat([as_bytes(batch) for batch in batches])
        known = torch.cat([labels, labels.new_full((self.counts[1],), -1)])
        order = torch.randperm(len(images))
        self_train(self.adapted, images[order], known[order], self.steps, self.lr)
        self.has_own_body, self.is_self_trained = True, True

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
        if self.has_own_body and not self.is_self_trained:
            text += " It replayed source images."
        if self.left_out and not self.is_self_trained:
            text += f" It guarded the classes that the labels leave out: {self.left_out:,}."
        return text

    def export(self) -> Model:
        return self.adapted


def _holds_every_class(counts: Tensor) -> bool:
    """Self-training starves a class that is rare or absent, unless its own labels keep it."""
    if counts.min() >= LABELS_TO_KEEP:
        return True
    is_covered = counts.count_nonzero() >= COVERED_SHARE * len(counts)
    return bool(is_covered and chisquare(counts.numpy()).pvalue > LUCK)


@torch.no_grad()
def _inputs(model: Model, batches: list[Batch], *, has_own_body: bool) -> Tensor:
    """Of the last layer. A batch's cached features are those of the body that the method got."""
    parts = [part for batch in batches for part in batch.split(CHUNK)]
    features = [model.features(part.images) if has_own_body else part.features for part in parts]
    return penultimate(model.heads["class"], model.neck(torch.cat(features)))
