"""Source hypothesis transfer."""

from dataclasses import replace
from math import ceil
from typing import Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot, pad

from zoo import Batch, Target, Task
from zoo_builtin.methods.offline.base import Offline, annealed_sgd, crop_and_flip


class Shot(Offline):
    """Fit the body to the frozen heads: certain, diverse predictions and clustered labels."""

    citation = "Liang, Hu and Feng, Do we really need to access the source data?, 2020"

    lr: PositiveFloat = 1e-3
    """The first rate of Nesterov SGD."""
    epochs: PositiveInt = 15
    """Passes over the target."""
    batch_size: PositiveInt = 64
    """The most images a step."""
    label_weight: NonNegativeFloat = 0.3
    """The weight of the cross-entropy to the pseudo-labels."""
    flip: bool = True
    """Mirror images at random, besides cropping them. Turn it off for text."""

    def for_smoke(self) -> Self:
        return replace(self, epochs=1)

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        stream, trained = target.stream, list(self.model.body.requires_grad_().parameters())
        steps = self.epochs * ceil(len(stream) / self.batch_size)
        optimizer, decay = annealed_sgd(trained, self.lr, steps)
        with Task("Training on the clusters", steps) as task:
            for _ in range(self.epochs):
                labels = self._relabel(stream)
                for positions in self.epoch(stream, self.batch_size):
                    logits = self.model(crop_and_flip(stream[positions].images, flip=self.flip))
                    torch.autograd.backward(
                        [self._loss(logits[h], labels[h][positions]) for h in logits]
                    )
                    optimizer.step()
                    optimizer.zero_grad()
                    decay.step()
                    task.advance()

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy to the pseudo-labels, less the mutual information H(mean p) - mean H(p)."""
        p = logits.softmax(1)
        information = _entropy(p.mean(0)) - _entropy(p).mean()
        return self.label_weight * cross_entropy(logits, labels) - information

    @torch.no_grad()
    def _relabel(self, stream: Batch) -> dict[str, Tensor]:
        """Pseudo-labels: the nearest class centroid by cosine, from soft and then hard labels."""
        batches = stream.split(self.batch_size)
        features = torch.cat([self.model.features(batch.images) for batch in batches])
        points = normalize(pad(features, (0, 1), value=1))
        labels = {}
        for head, logits in self.model.classify(features).items():
            classes, weights = logits.shape[1], logits.softmax(1)
            absent = one_hot(logits.argmax(1), classes).sum(0) == 0
            for _ in range(2):
                closeness = points @ normalize(weights.T @ points).T
                labels[head] = closeness.masked_fill(absent, -torch.inf).argmax(1)
                weights = one_hot(labels[head], classes).to(points)
        return labels


def _entropy(p: Tensor) -> Tensor:
    return -(p * (p + 1e-5).log()).sum(-1)
