"""A copy of the model, corrected for images of one appearance: first its body, then its heads."""

from collections.abc import Mapping
from concurrent.futures import Executor, Future
from copy import copy, deepcopy
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from zoo import Batch, Model
from zoo_builtin.methods.auto.body import (
    COMPARED_IMAGES,
    MILD_AGREEMENT,
    SLIGHT_AGREEMENT,
    Body,
    Choice,
)
from zoo_builtin.methods.auto.class_means import ClassMeans, Refit
from zoo_builtin.methods.auto.rehearsal import Rehearsal
from zoo_builtin.methods.label_shift.mix_filter import MixFilter, MixFiltering
from zoo_builtin.nn.heads import bias_of, classifier, penultimate
from zoo_builtin.stats.source_summary import SourceSummary
from zoo_builtin.stats.stored import group_of

WINDOW_PIXELS = 2**20
"""A correction reads as many of the latest images as have this many pixels, within these bounds."""
SMALLEST_WINDOW = 64
LARGEST_WINDOW = 512
LONGEST_INTERVAL = 3
"""A correction is renewed when its segment has doubled, or after this many windows of images."""
QUICK_INTERVAL = 64
"""In scenes: the same, for a renewal that takes no pass over the window."""
FEWEST_SCENES = 8
"""With fewer, the style of the images is not known."""
LEAST_MIX_DISTANCE = 0.1
"""In total variation. The moments aim at the estimated mix if it is this far from the source's."""
FOLDER_BREADTH = 0.55
"""Enough for a whole target that changed strongly. That blurs its classes, and the uncorrected
model has little to lose."""
LEAST_STRENGTH = 0.1
"""Bounds the penalty that a weak rehearsal brings."""


class Correction:
    """`corrected` is a plain frozen model between one renewal and the next."""

    def __init__(
        self,
        model: Model,
        calibration: Mapping[str, Tensor],
        options: MixFiltering,
        toll: float | None,
    ) -> None:
        """`toll` is `auto`'s, or None to take the source's mix of classes for granted."""
        self.model, self.calibration, self.options, self.toll = model, calibration, options, toll
        self.summary = SourceSummary.restore(calibration)
        self.mixes = group_of(calibration, "source_mix")
        self.corrected = deepcopy(model)
        for layer in self.layers.values():
            bias_of(layer)  # A refit needs one.
        self.plain_heads = deepcopy(self.corrected.heads.state_dict())
        self.body = Body(model, self.corrected, self.summary, self.mixes["class"])
        self.rehearsal = Rehearsal(model, calibration) if "head/images" in calibration else None
        """Only for a model that does not tolerate a correction of its moments."""
        fitting = WINDOW_PIXELS // model.size**2
        self.window_size = min(max(fitting, SMALLEST_WINDOW), LARGEST_WINDOW)
        self.has_whole_target = False
        self.strength = 0.0
        """From 0 to 1: how much of the change the heads' refit accounts for."""
        self.account = ""
        """That refit, in words."""
        self.is_clustered = False
        """Whether the latest renewal fitted a head to the images' clusters."""

    @property
    def layers(self) -> dict[str, nn.Linear]:
        """The corrected heads' last layers, where those are linear."""
        found = {name: classifier(head) for name, head in self.corrected.heads.items()}
        return {name: layer for name, layer in found.items() if isinstance(layer, nn.Linear)}

    @property
    def changes_body(self) -> bool:
        """Whether features differ from the source model's."""
        return self.body.choice.depth != "none"

    @property
    def penalty(self) -> float:
        """For the filter. The less a correction explains, the more bias passes for another mix."""
        if self.rehearsal:
            return (self.toll or 0) / max(self.strength, LEAST_STRENGTH)
        return self._penalty(self.body.choice.agreement)

    def _penalty(self, agreement: float) -> float:
        share = np.interp(agreement, [MILD_AGREEMENT, SLIGHT_AGREEMENT], [1, 1 / 3])
        return (self.toll or 0) * float(share)

    def interval(self, segment_length: int) -> int:
        """How many scenes may come between a renewal that begins now and the next."""
        is_quick = self.rehearsal and not self.body.choice.margins
        longest = QUICK_INTERVAL if is_quick else LONGEST_INTERVAL * self.window_size
        return min(segment_length, longest)

    def features(self, batch: Batch) -> Tensor:
        """The corrected body's."""
        return self.corrected.features(batch.images) if self.changes_body else batch.features

    def restart(self) -> None:
        """The images have begun to look different."""
        if self.rehearsal:
            self.rehearsal.restart()

    def undo(self) -> None:
        """Make `corrected` the source model again."""
        if self.changes_body:
            self.corrected.body.load_state_dict(self.model.body.state_dict())
        self.corrected.heads.load_state_dict(self.plain_heads)
        self.body.choice, self.strength, self.account = Choice(), 0.0, ""

    def renew_copy(
        self, images: Tensor, background: Executor, *, repeat: bool
    ) -> "Future[Correction]":
        """Renew a copy on another thread, while this one goes on classifying."""
        twin = copy(self)
        twin.body, twin.rehearsal = copy(self.body), copy(self.rehearsal)
        if twin.rehearsal:
            twin.rehearsal.features = twin.rehearsal.features.copy()

        def renewed() -> Correction:
            twin.corrected = twin.body.corrected = deepcopy(self.corrected)
            twin.renew(images, None, repeat=repeat)
            return twin

        return background.submit(renewed)

    def take_over_from(self, original: Self) -> Self:
        """This copy, with the scenes that its original has observed in the meantime."""
        if self.rehearsal and original.rehearsal:
            self.rehearsal.features = original.rehearsal.features
            self.rehearsal.frames = original.rehearsal.frames
        return self

    def observe(self, scenes: Batch, frames: int) -> None:
        """Take in new scenes, which had this many frames together."""
        if self.rehearsal and not self.changes_body:
            self.rehearsal.observe(scenes.features, frames)

    @torch.no_grad()
    def renew(self, images: Tensor, latest: Batch | None, *, repeat: bool = False) -> Tensor | None:
        """Correct for these images, and return their features if the body changed.

        They end with those of `latest`, whose features may be at hand. With `repeat`, the body's
        last choice is taken again.
        """

        def original() -> Tensor:
            if latest and len(latest) >= min(len(images), COMPARED_IMAGES):
                return latest[-COMPARED_IMAGES:].features
            return self.model.features(images[-COMPARED_IMAGES:])

        was_changed = self.changes_body
        features: Tensor | None
        if repeat:
            features = self.body.repeat(images)
        elif self.rehearsal:
            features = self.body.choose_first_layer(images, original)
        else:
            features = self.body.choose(images, original(), self._is_wide, self._read_mix)
        self.corrected.heads.load_state_dict(self.plain_heads)
        self.strength, self.account, self.is_clustered = float(features is not None), "", False
        if features is not None:
            self._recentre(features)
        elif self.rehearsal:
            if was_changed:
                self.rehearsal.observe(original(), len(latest or images))
            self._rehearse(self.rehearsal, images)
        return features

    def _recentre(self, features: Tensor) -> None:
        for head, layer in self.layers.items():
            x, means = self._inputs(head, features), self._class_means[head]
            if means.shows_most_classes(x):
                refit = means.recentre(layer, x)
                self.is_clustered |= refit.is_clustered
                self.account = self.account or _in_words(refit, len(x))

    def _rehearse(self, rehearsal: Rehearsal, images: Tensor) -> None:
        self.account = "Too few images have come to refit the classifier."
        if len(rehearsal.features) < FEWEST_SCENES:
            return
        rehearsal.extend(images)
        features = torch.stack(list(rehearsal.features))
        strength = rehearsal.strength(features)
        refitted = (
            f"It refitted the classifier to {len(rehearsal.restyled)} source images restyled like "
            "the latest ones"
        )
        for head, layer in reversed(self.layers.items()):  # So that the first head is reported.
            x, means = self._inputs(head, features), self._class_means[head]
            weight, bias, moved = rehearsal.change(head, layer)
            is_wide = means.shows_most_classes(x, moved)
            self.strength = 1.0 if is_wide else strength
            layer.weight.add_(self.strength * weight)
            layer.bias.add_(self.strength * bias)
            if is_wide:
                refit = means.recentre(layer, x, moved)
                self.is_clustered |= refit.is_clustered
                self.account = f"{refitted}. {_in_words(refit, len(x))}"
            elif strength:
                means.blend(layer, x, strength * moved, strength / 2)
                self.account = (
                    f"{refitted}, and applied {strength:.0%} of the change, by how well the two "
                    "sets' features agreed."
                )
            else:
                self.account = (
                    "No rehearsal matched the latest images, and they may lack some classes, so it "
                    "corrected nothing."
                )

    def _inputs(self, head: str, features: Tensor) -> Tensor:
        return penultimate(self.model.heads[head], self.model.neck(features))

    @cached_property
    def _class_means(self) -> dict[str, ClassMeans]:
        summary, found = self.summary, {}
        for head in self.layers:
            layer, x = classifier(self.model.heads[head]), self._inputs(head, summary.features)
            found[head] = ClassMeans(layer, x, summary.labels[head], self.mixes[head])
        return found

    def _is_wide(self, features: Tensor, is_mild: bool) -> bool:
        if (means := self._class_means.get("class")) is None:
            return False
        x = self._inputs("class", features)
        if self.has_whole_target and not is_mild and means.breadth(x) >= FOLDER_BREADTH:
            return True
        return means.shows_most_classes(x)

    def _read_mix(self, features: Tensor, agreement: float) -> Tensor | None:
        """By a fresh filter: moments that aimed at a wrong mix would make that mix look right."""
        if self.toll is None:
            return None
        posteriors, shifted = MixFilter(self.options, self.calibration).update(
            self.model.classify(features), self._penalty(agreement)
        )
        source_mix = self.mixes["class"]
        mix = source_mix.lerp(posteriors["class"].exp(), shifted[:, None]).mean(0)
        return mix if (mix - source_mix).abs().sum() / 2 >= LEAST_MIX_DISTANCE else None

    @property
    def action(self) -> str:
        """What it corrects, in a few words."""
        if self.changes_body:
            return "correcting the layers' moments"
        return "refitting the classifier" if self.strength else ""

    def explain(self) -> str:
        """What the latest renewal chose, and on what evidence."""
        return f"{self.body.explain()} {self.account}".strip()

    def state_dict(self) -> dict[str, Any]:
        """All but `corrected`."""
        return {
            "choice": tuple(self.body.choice),
            "refit": [self.strength, self.account],
            "rehearsal": self.rehearsal and self.rehearsal.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any], weights: dict[str, Tensor]) -> bool:
        """Returns False, and loads nothing, if it was saved with the other kind of correction."""
        if bool(self.rehearsal) != bool(state["rehearsal"]):
            return False
        self.corrected.load_state_dict(self.corrected.state_dict() | weights)
        self.body.choice, (self.strength, self.account) = Choice(*state["choice"]), state["refit"]
        if self.rehearsal:
            self.rehearsal.load_state_dict(state["rehearsal"])
        return True


def _in_words(refit: Refit, images: int) -> str:
    clusters = ", and fitted it to their clusters" if refit.is_clustered else ""
    return (
        f"The last {images} images show most classes (breadth {refit.breadth:.2f}), so it centred "
        f"the classifier on them{clusters}."
    )
