"""Learn from a few labels and the unlabelled rest. `docs/evaluate.md` describes the method."""

from copy import deepcopy
from dataclasses import replace
from typing import Self

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import one_hot

from zoo import Batch, Logits, Method, Model, Source, Target, batch_norms, has_gradients
from zoo_builtin.methods.few_shot.refit.body import (
    MOST_TRUST,
    Labelled,
    jittered,
    pseudo_labels,
    self_train,
    train_with_replay,
)
from zoo_builtin.methods.few_shot.refit.head import TOLERATED_LOSS, fit_rows, protect
from zoo_builtin.nn.heads import classifier, penultimate, require_linear_heads
from zoo_builtin.stats.image_statistics import ImageStatistics
from zoo_builtin.stats.restyle import Style, restyle
from zoo_builtin.stats.source_summary import balanced

MOST_UNLABELLED = 2000
FEWEST_FOR_BODY = 32
"""Fewer images cannot train the body."""
COVERED_SHARE = 2 / 3
"""If the labels name this share of the classes, the unlabelled rest stands for the others."""
LABEL_WEIGHT = 5.0
"""Against an image with a pseudo-label."""
REPLAY_SHARE = 0.1
"""The weight of a labelled class's source images, against that of its target images."""
REPLAY_PIXELS = 2**22
FEWEST_REPLAYED_A_CLASS = 16
"""With fewer source images of each class, training the body would forget."""
LEARNED_SHARE = 0.8
"""A classifier that gets less of its own labelled images right lacks the features for them."""
CHUNK = 64


class Refit(Method):
    """Spread a few labels over the target's clusters and refit, keeping the other classes."""

    needs = "heads that end in a linear layer"
    support = "required"
    calibration_options = ("source_images",)

    forget: bool = False
    """Let the classes that the labels leave out go."""
    steps: PositiveInt = 80
    """On the body, if it has batch normalisation and the images look new."""
    lr: PositiveFloat = 4e-4
    """Adam's peak rate in those steps."""
    source_images: PositiveInt = 2000
    """At most this many training images stand for the source."""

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
        train, held_out = balanced(source.train, self.source_images), source.validation[:1000]
        most_images = min(max(REPLAY_PIXELS // model.size**2, 64), 256)
        replayed = balanced(train, most_images)
        return ImageStatistics.of(train).stored() | {
            "features": _features(train.batch),
            "labels": train.labels["class"],
            "held_out/features": _features(held_out.batch),
            "held_out/labels": held_out.labels["class"],
            "held_out/images": _pixels(held_out.batch[:most_images]),
            "replay/images": _pixels(replayed.batch),
            "replay/labels": replayed.labels["class"],
        }

    def fit(self, target: Target) -> None:
        assert target.support is not None
        batches, labels = [target.support.batch], target.support.labels["class"]
        self.counts = (len(labels), min(len(target.stream or ()), MOST_UNLABELLED))
        if target.stream:
            batches.append(
                target.stream[torch.randperm(len(target.stream)).numpy()[:MOST_UNLABELLED]]
            )
        labels = torch.cat([labels, labels.new_full((self.counts[1],), -1)])
        images = torch.cat([_pixels(batch) for batch in batches])
        classes = len(self.model.classes["class"])
        is_taught = target.support.labels["class"].bincount(minlength=classes) > 0
        is_known = torch.ones_like(is_taught)
        if self.calibration:
            is_known = self.calibration["labels"].bincount(minlength=classes) > 0
        self.is_left_out = is_known & ~is_taught & (not self.forget)
        is_covered = bool((is_taught & is_known).sum() >= COVERED_SHARE * is_known.sum())
        stands_in = is_covered and self.counts[1] >= FEWEST_FOR_BODY

        self.adapted = deepcopy(self.model)
        self.trains_body = (stands_in or not self.is_left_out.any()) and self._suits_body(batches)
        original = torch.cat([_features(batch) for batch in batches])
        features = original
        if self.trains_body:
            order = torch.randperm(len(images))
            self_train(self.adapted, images[order], labels[order], self.steps, self.lr)
            features = torch.cat(
                [_through(self.adapted, part / 255) for part in images.split(CHUNK)]
            )
        self._fit_head(features, labels, images, self.model.classify(original)["class"])
        self.replays = False
        if self._can_replay():
            self._try_replay(Labelled(images[labels >= 0], labels[labels >= 0]))

    def _can_replay(self) -> bool:
        """Whether stored source images can keep the other classes while the body trains."""
        if self.trains_body or not self.calibration or not self.is_left_out.any():
            return False
        if not has_gradients(self.model, self.model.parameters()):
            return False
        is_transformer = any(isinstance(part, nn.LayerNorm) for part in self.model.modules())
        a_class = len(self.calibration["replay/labels"]) / len(self.calibration["labels"].unique())
        is_enough = a_class >= FEWEST_REPLAYED_A_CLASS
        return is_enough and not is_transformer and len(self.model.heads) == 1

    def _try_replay(self, taught: Labelled) -> None:
        """If the classifier could not learn the labels, train the body, and keep it if better."""
        # The classifier can learn a few images by heart. Moved copies of them are a fairer test.
        drawn = torch.randint(len(taught.labels), (CHUNK,))
        moved = Labelled(
            (255 * jittered(taught.images[drawn] / 255)).round().byte(), taught.labels[drawn]
        )
        learned = _accuracy(self.adapted, moved)
        stored, images = self.calibration, self.calibration["held_out/images"]
        labels = stored["held_out/labels"][: len(images)]
        is_guarded = self.is_left_out[labels]
        guarded = Labelled(images[is_guarded], labels[is_guarded])
        if learned >= LEARNED_SHARE or not len(guarded.labels):
            return
        trained = deepcopy(self.adapted)
        replayed = Labelled(stored["replay/images"], stored["replay/labels"])
        train_with_replay(trained, taught, replayed, self.steps, self.lr)
        head, features = trained.heads["class"], _through(trained, guarded.images / 255)
        before = self.model.classify(stored["held_out/features"][: len(images)][is_guarded])[
            "class"
        ]
        protect(
            classifier(head), penultimate(head, features), guarded.labels, before, self.is_left_out
        )
        after = trained.classify(features)["class"]
        lost = _share_right(before, guarded.labels) - _share_right(after, guarded.labels)
        if lost <= TOLERATED_LOSS and _accuracy(trained, moved) > learned:
            self.adapted, self.trains_body, self.replays = trained, True, True

    def _suits_body(self, batches: list[Batch]) -> bool:
        """Whether it has batch normalisation, and there are enough images, which look new."""
        if not batch_norms(self.model) or sum(map(len, batches)) < FEWEST_FOR_BODY:
            return False
        if not has_gradients(self.model, self.model.parameters()):
            return False
        if len(self.model.heads) > 1:  # The other heads have no pseudo-labels to keep them right.
            return False
        if not self.calibration:
            return True
        statistics = ImageStatistics.restore(self.calibration)
        return statistics.differ(statistics.points(max(batches, key=len)))

    def _fit_head(self, features: Tensor, labels: Tensor, images: Tensor, before: Tensor) -> None:
        head, classes = self.adapted.heads["class"], len(self.is_left_out)
        logits = self.adapted.classify(features)["class"]
        soft = pseudo_labels(features, logits, labels, MOST_TRUST if self.trains_body else 0)
        confidence, guesses = soft.max(1)
        weights = torch.where(labels >= 0, LABEL_WEIGHT, confidence)
        if self.forget:
            taught = labels[labels >= 0].unique()
            weights = weights * torch.isin(guesses, taught)
        # Each set has features and labels. The original model answered the first rightly, it seems.
        is_upheld = (before.argmax(1) == guesses) & (labels < 0)
        guarded = [(features[is_upheld], guesses[is_upheld], before[is_upheld])]
        rows = [(features, guesses, weights)]
        if self.calibration and not self.forget and not self.trains_body:
            a_class = weights.sum() / len(guesses.unique())
            for x, own in self._source_sets(images):
                shares = torch.where(self.is_left_out, 1.0, REPLAY_SHARE) * a_class / 2
                rows.append((x, own, (shares / own.bincount(minlength=classes).clamp_min(1))[own]))
                guarded.append((x, own, self.model.classify(x)["class"]))
            x, own = self.calibration["held_out/features"], self.calibration["held_out/labels"]
            guarded.append((x, own, self.model.classify(x)["class"]))
        x, own, weights = map(torch.cat, zip(*rows, strict=True))
        targets, layer = one_hot(own, classes).to(x), classifier(head)
        fit_rows(
            layer, penultimate(head, x), targets, weights, ~self.is_left_out | self.trains_body
        )
        for x, own, old in guarded:
            kept = self.is_left_out[own]
            protect(layer, penultimate(head, x[kept]), own[kept], old[kept], self.is_left_out)

    def _source_sets(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The features and labels of source images, as they are and restyled like these."""
        stored, replay = self.calibration, self.calibration["replay/images"] / 255
        restyled = restyle(replay, Style.of(replay), Style.of(images[:256] / 255))
        return [
            (stored["features"], stored["labels"]),
            (_through(self.adapted, restyled), stored["replay/labels"]),
        ]

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        if self.trains_body:
            return self.adapted(batch.images)
        return self.adapted.classify(batch.features)

    def explain(self) -> str:
        labelled, unlabelled = self.counts
        text = "It" if self.calibration else "With no source, it"
        text += f" refitted {'the whole network' if self.trains_body else 'the classifier'}"
        text += f" to {labelled:,} labelled images"
        if self.replays:
            text += " and to source images."
        else:
            text += f" and the clusters of {unlabelled:,} others." if unlabelled else "."
        if left_out := int(self.is_left_out.sum()):
            text += f" It guarded the classes that the labels leave out: {left_out:,}."
        return text

    def export(self) -> Model:
        return self.adapted


@torch.no_grad()
def _through(model: Model, images: Tensor) -> Tensor:
    return torch.cat([model.features(part) for part in images.split(CHUNK)])


@torch.no_grad()
def _accuracy(model: Model, own: Labelled) -> float:
    return _share_right(model.classify(_through(model, own.images / 255))["class"], own.labels)


def _share_right(logits: Tensor, labels: Tensor) -> float:
    return (logits.argmax(1) == labels).float().mean().item()


def _features(images: Batch) -> Tensor:
    return torch.cat([part.features for part in images.split(CHUNK)])


def _pixels(images: Batch) -> Tensor:
    return torch.cat([(255 * part.images).round().byte() for part in images.split(CHUNK)])
