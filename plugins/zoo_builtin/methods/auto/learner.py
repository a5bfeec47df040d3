"""Make a network's units unsurprised: by setting moments outright, and by gradient steps."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from zoo import Logits, Model
from zoo_builtin.methods.auto.affines import Affines
from zoo_builtin.methods.auto.correction import MEMORY, Correction, corrected_units
from zoo_builtin.methods.auto.equaliser import Equaliser, Filter
from zoo_builtin.methods.auto.negatives import are_negatives, invert, inverted, pixel_weights
from zoo_builtin.methods.auto.objective import (
    Fit,
    compare,
    coverage,
    mix_change,
    self_training_loss,
)
from zoo_builtin.methods.auto.reference import UnitReference
from zoo_builtin.methods.auto.units import measure_units, probed_layers

LEAST_SURPRISE = 3
"""Below this it leaves the model alone. Held-out images reach 2, as the model fits the source's.

That is for images of one class. The more varied the answers, the less the steps risk, so the less
is asked.
"""
SELF_TRAINING = 0.15
"""Scales the likelihood ratio to the units' distance. The more varied the answers, the safer it is
to train on them, so the more the loss turns from the distance to the ratio."""


class Learner:
    """Changes `model`, a copy of `source`, in place.

    With an equaliser, `model` expects images that have passed `filter`.
    """

    def __init__(
        self,
        model: Model,
        source: Model,
        reference: UnitReference,
        equaliser: Equaliser | None = None,
    ) -> None:
        self.model, self.source, self.reference = model, source, reference
        self.equaliser = equaliser
        self.filter: Filter | None = None
        self.layers, self.affines = probed_layers(model), Affines(model, source)
        self.correction = Correction(model, self.layers, reference)
        self.correction.restart(source)
        self.least_surprise: float = LEAST_SURPRISE
        self.has_begun, self.is_inverted = False, False
        """Whether the model differs from the source, and whether it takes images for negatives."""
        self.answers = model.mean.new_zeros(0, len(reference.mix))
        """The logits of the scenes whose moments are pooled."""
        self.surprise = model.mean.new_tensor(torch.inf)
        """Of the latest images, in the network that answered them."""

    @property
    def is_trained(self) -> bool:
        """Whether the model now holds what steps have learnt."""
        return self.has_begun and self.affines.steps > 0

    @property
    def trust(self) -> Tensor:
        """James and Stein's factor: the share of the latest gaps that is neither mix nor chance."""
        return (1 - 1 / self.surprise).clamp_min(0)

    def restart(self) -> None:
        """Be the source until images surprise it. What the steps learnt then comes back."""
        self.model.load_state_dict(self.source.state_dict(), strict=False)
        self.has_begun, self.is_inverted, self.answers = False, False, self.answers[:0]
        self.filter = None
        if self.equaliser:
            self.equaliser.restart()

    def step(self, images: Tensor, fresh: int | None = None, pace: float = 1) -> Logits:
        """Answer two or more images, and learn from them at this share of the rate.

        The last `fresh` of them, or all, are new to it.
        """
        guide = self.answers
        if not self.has_begun:
            with torch.no_grad():
                logits, fit = self._judge(self.source, images)
            self.surprise = fit.surprise
            if fit.surprise < self.least_surprise * (1 - coverage(logits["class"]) ** 2):
                return logits
            self._begin()
            if self._are_negatives(images):
                self._invert()
            guide = guide if self.correction.has_late_layers else logits["class"]
        fresh = max(fresh, 1) if fresh is not None and len(self.answers) else len(images)
        if self.equaliser:
            self.equaliser.observe(images[-fresh:])
            self.filter = self.equaliser.filter()
            images = self.filter(images) if self.filter else images
        if not len(guide):  # The mix of classes shows only once the worst has been corrected.
            guide = self._try_early_layers(images)[0]["class"]
        moved, late_share = mix_change(guide, self.reference.mix), coverage(guide[-len(images) :])
        with self.correction.tracking(fresh, moved, late_share**2):
            logits, fit = self._judge(self.model, images)
        answers, self.surprise = logits["class"].detach(), fit.surprise
        self.answers = torch.cat([self.answers, answers[-fresh:]])[-MEMORY:]
        if self.affines.trained:
            covered, doubt = coverage(answers), sum(map(self_training_loss, logits.values()))
            loss = (1 - covered**2) * fit.distance + covered**2 * SELF_TRAINING * doubt
            # Varied answers have something to teach even once the units are unsurprised.
            self.affines.descend(loss, pace * covered * self.trust.maximum(covered**2 / 2))
        return {head: scores.detach() for head, scores in logits.items()}

    @torch.enable_grad()
    def model_for(self, images: Tensor) -> Model:
        """A new model with what the steps have learnt, corrected for these images as they are."""
        other = Learner(deepcopy(self.source), self.source, self.reference)
        other.affines.load_state_dict(self.affines.state_dict())
        other._begin()
        if self.is_inverted:
            other._invert()
        other.step(images, pace=0)
        return other.model

    def _judge(self, model: Model, images: Tensor) -> tuple[Logits, Fit]:
        features, units = measure_units(model, self.layers, images, corrected_units)
        logits = model.classify(features)
        return logits, compare(units, logits["class"], self.reference)

    def _begin(self) -> None:
        self.affines.apply()
        self.correction.restart(self.source)
        self.has_begun = True

    @torch.no_grad()
    def _are_negatives(self, images: Tensor) -> bool:
        width = self.model.width
        return pixel_weights(self.model) is not None and are_negatives(
            images,
            lambda shown: self._judge(self.source, shown)[1].squares[-width:].mean(),
            lambda shown: self._try_early_layers(shown)[1].squares[-width:].mean(),
        )

    def _invert(self) -> None:
        invert(self.model)
        self.correction.restart(inverted(self.source))
        self.is_inverted = True

    @torch.no_grad()
    def _try_early_layers(self, images: Tensor) -> tuple[Logits, Fit]:
        """Correct them as if the images might all be of one class, and keep no moments."""
        with self.correction.tracking(len(images), mix_change=1, late_share=0):
            found = self._judge(self.model, images)
        self.correction.scenes = 0
        return found

    def account(self) -> str:
        """What it has done, in a sentence."""
        if not self.has_begun:
            return "It left the network unchanged."
        done = ["inverted the images"] if self.is_inverted else []
        if latest := self.filter:
            how = "the images" if latest.slopes is None else "each image"
            done.append(f"filtered {how} towards the source's spectrum")
        done += ["restored the surprised layers' moments"] if self.correction.layers else []
        if steps := self.affines.steps:
            done.append(f"took {steps} steps that bring the units back to their usual range")
        return f"It {', and '.join(done)}." if done else "It left the network unchanged."

    def state_dict(self) -> dict[str, Any]:
        """All but the model's weights."""
        return {
            "affines": self.affines.state_dict(),
            "correction": self.correction.state_dict(),
            "equaliser": self.equaliser and self.equaliser.state_dict(),
            "answers": self.answers.clone(),
            "surprise": self.surprise.clone(),
            "begun": self.has_begun,
            "inverted": self.is_inverted,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.has_begun, self.is_inverted = state["begun"], state["inverted"]
        if self.is_inverted:
            self.correction.restart(inverted(self.source))
        self.affines.load_state_dict(state["affines"])
        self.correction.load_state_dict(state["correction"])
        self.answers, self.surprise = state["answers"], state["surprise"]
        if self.equaliser:
            self.equaliser.load_state_dict(state["equaliser"])
            self.filter = self.equaliser.filter()
