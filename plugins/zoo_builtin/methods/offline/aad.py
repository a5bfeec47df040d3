"""Source-free adaptation by attracting and dispersing predictions."""

from dataclasses import replace
from math import ceil
from typing import Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from zoo import Target
from zoo_builtin.methods.offline.base import Offline, annealed_sgd, crop_and_flip


class Aad(Offline):
    """Train each image to agree with its nearest neighbours, and to differ from its batch."""

    citation = "Yang et al., Attracting and dispersing, 2022"

    lr: PositiveFloat = 1e-3
    """The first rate of Nesterov SGD."""
    epochs: PositiveInt = 15
    """Passes over the target."""
    batch_size: PositiveInt = 64
    """The most images a step."""
    neighbours: PositiveInt = 5
    """How many attract an image."""
    decay: NonNegativeFloat = 1
    """At step t of T, dispersing has the weight (1 + 10 t / T)^-decay. On VisDA it is 5."""
    flip: bool = True
    """Mirror images at random, besides cropping them. Turn it off for text."""

    def for_smoke(self) -> Self:
        return replace(self, epochs=1)

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        stream, model = target.stream, self.model
        features = torch.cat([part.features for part in stream.split(self.batch_size)])
        points = normalize(features)
        beliefs = {head: scores.softmax(1) for head, scores in model.classify(features).items()}
        steps = self.epochs * ceil(len(stream) / self.batch_size)
        optimizer, schedule = annealed_sgd(model.requires_grad_().parameters(), self.lr, steps)
        for _ in range(self.epochs):
            for positions in self.epoch(stream, self.batch_size):
                features = model.features(crop_and_flip(stream[positions].images, flip=self.flip))
                points[positions] = normalize(features.detach())
                closest = min(self.neighbours + 1, len(points))
                nearest = (points[positions] @ points.T).topk(closest).indices[:, 1:]
                weight, losses = (1 + 10 * schedule.last_epoch / steps) ** -self.decay, []
                for head, logits in model.classify(features).items():
                    p = logits.softmax(1)
                    beliefs[head][positions] = p.detach()
                    losses.append(_loss(p, beliefs[head][nearest], weight))
                torch.autograd.backward(losses)
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()


def _loss(p: Tensor, neighbours: Tensor, weight: float) -> Tensor:
    """The mean of weight * (p . the rest of the batch's predictions) - p . its neighbours'."""
    return (p * (weight * (p.sum(0) - p) - neighbours.sum(1))).sum(1).mean()
