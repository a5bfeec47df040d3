"""Efficient anti-forgetting test-time adaptation."""

from dataclasses import replace
from math import log
from typing import Any, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy
from torch.nn.utils import parameters_to_vector

from zoo import Logits, Model, OnlineMethod, Source, masked_mean, may_hold
from zoo_builtin.methods.online.averages import load_averages, update_average
from zoo_builtin.methods.online.settings import for_classes
from zoo_builtin.nn.losses import entropy

FISHER_BATCH = 64


class Eta(OnlineMethod):
    """Entropy minimisation on the images that are reliable and unlike the recent ones."""

    margin: PositiveFloat = 0.4
    """A reliable image has an entropy below this share of ln K, for K classes."""
    similarity: PositiveFloat | None = None
    """A kept prediction has a cosine below this with the recent mean. By default 0.4, 0.1 and
    0.05 for 10, 100 and 1,000 classes."""

    def start(self) -> None:
        super().start()
        self.mean_prediction = {
            head: self.model.mean.new_zeros(len(names))
            for head, names in self.model.classes.items()
        }

    def adapt(self, images: Tensor) -> Logits:
        logits = self.forward(images, keep=True)
        found = [self._reliable_entropy(head, scores) for head, scores in logits.items()]
        losses, kept = zip(*found, strict=True)
        if may_hold(any_kept := torch.stack(kept).any()):
            self.step([*losses, *self.penalties()], when=any_kept)
        return logits

    def penalties(self) -> list[Tensor]:
        """Further terms of a step's loss."""
        return []

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"recent": self.mean_prediction}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        load_averages(self.mean_prediction, state["recent"])

    def _reliable_entropy(self, head: str, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of exp(E0 - H) H over the kept images, and which those are.

        H is the entropy, and E0 = margin ln K. Until there is a mean prediction, cosines are 0.
        """
        classes, entropies, p = logits.shape[1], entropy(logits), logits.detach().softmax(1)
        limit, recent = self.margin * log(classes), self.mean_prediction[head]
        threshold = self.similarity or for_classes(classes, (0.4, 0.1, 0.05))
        kept = (entropies < limit) & (cosine_similarity(recent[None], p) < threshold)
        update_average(recent, masked_mean(p, kept), when=kept.any())
        return masked_mean((limit - entropies.detach()).exp() * entropies, kept), kept


class Eata(Eta):
    """TENT on reliable, diverse images, held near the source by its Fisher information."""

    citation = "Niu et al., Efficient test-time model adaptation without forgetting, 2022"
    calibration_options = ("fisher_images",)

    fisher_weight: NonNegativeFloat | None = None
    """The penalty's weight. By default 2,000 with SGD and 1 with Adam, as published."""
    fisher_images: PositiveInt = 2000
    """At most this many source images make the Fisher information."""

    def for_smoke(self) -> Self:
        return replace(self, fisher_images=FISHER_BATCH)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        trained = [parameter.requires_grad_() for parameter in self.parameters(model)]
        squares = []
        for batch in source.train.batch[: self.fisher_images].split(FISHER_BATCH):
            logits = self.forward(batch.images, model).values()
            loss = torch.stack([cross_entropy(scores, scores.argmax(1)) for scores in logits]).sum()
            gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
            squares.append(parameters_to_vector(gradients).square())
        return {"fisher": torch.stack(squares).mean(0)}

    def penalties(self) -> list[Tensor]:
        """weight * sum(F (theta - theta_source)^2), with the diagonal Fisher information F."""
        published = 1 if self.optimizer == "adam" else 2000
        weight = published if self.fisher_weight is None else self.fisher_weight
        moved = parameters_to_vector(self.trained) - parameters_to_vector(self.initial)
        return [weight * (self.calibration["fisher"] * moved.square()).sum()]
