"""Learn from a whole target's own clusters, once its answers show most of the source's classes."""

from copy import deepcopy
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.optim import Adam
from torch.optim.lr_scheduler import LinearLR
from torch.special import xlogy

from zoo import Batch, Method, Model, Target, Task
from zoo_builtin.methods.auto.objective import WINDOW
from zoo_builtin.methods.auto.strong_views import strong_views, tolerates_recolouring
from zoo_builtin.methods.few_shot.refit.body import pseudo_labels
from zoo_builtin.methods.normalisation.adabn import Adabn
from zoo_builtin.methods.offline.base import Offline
from zoo_builtin.nn.heads import bias_of, classifier, penultimate
from zoo_builtin.stats.second_view import MOST_IMAGES, tolerates_mirror

EPOCHS = 10
RATE = 0.003
"""Adam's first, as a share of each tensor's typical weight. Under batch normalisation a weight's
scale is arbitrary, so no fixed rate suits all."""
TRUST = 0.75
"""The share of a pseudo-label that is the model's own belief, as rare classes form no cluster."""
RENEWAL = 0.4
"""Each epoch replaces this share of a pseudo-label, so that one bad epoch is not learnt."""
BALANCING_ROUNDS = 3
KEPT = 2 / 3
"""The share of the change in the weights that stays. A model that was nearly right loses less."""
CHUNK = 128


def trained_on_clusters(model: Model, scenes: Batch) -> Model:
    """A copy whose body is trained, and whose batch normalisations have the target's statistics."""
    model = _fitted(_ClusterTraining().begin(model), scenes)
    return _with_statistics(model, scenes)  # Training left those of distorted images.


def _with_statistics(model: Model, scenes: Batch) -> Model:
    return _fitted(Adabn().begin(model), scenes)


def _fitted(method: Method, scenes: Batch) -> Model:
    method.fit(Target(stream=scenes))
    return method.export()


class _ClusterTraining(Offline):
    """Give each image's strong views the label that its neighbours agree on, as in FixMatch.

    It aims at the mix of classes that is there, and not at an even one.
    """

    def start(self) -> None:
        self.labels: dict[str, Tensor] = {}
        """For each head, each image's soft pseudo-label."""
        self.mixes: dict[str, Tensor] = {}

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        scenes = target.stream
        mirror, recolour = self._take_first_labels(scenes)
        trained = list(self.model.body.requires_grad_().parameters())
        initial, steps = deepcopy(trained), EPOCHS * ceil(len(scenes) / WINDOW)
        sizes = [own.detach().square().mean().sqrt().item() for own in trained]
        adam = Adam(
            [{"params": [own], "lr": RATE * size} for own, size in zip(trained, sizes, strict=True)]
        )
        decay = LinearLR(adam, 1, 0.1, steps)
        with Task("Training on the clusters", steps) as task:
            for epoch in range(EPOCHS):
                if epoch:
                    mirrored = mirror and epoch % 2 == 1
                    self._renew_labels(features_of(self.model, scenes, mirror=mirrored))
                for positions in self.epoch(scenes, WINDOW):
                    views = strong_views(scenes[positions].images, mirror=mirror, recolour=recolour)
                    logits = self.model(views)
                    torch.autograd.backward(
                        [
                            _loss(z, self.labels[h][positions], self.mixes[h])
                            for h, z in logits.items()
                        ]
                    )
                    adam.step()
                    adam.zero_grad()
                    decay.step()
                    task.advance()
        with torch.no_grad():
            for own, first in zip(trained, initial, strict=True):
                own.lerp_(first, 1 - KEPT)

    @torch.no_grad()
    def _take_first_labels(self, scenes: Batch) -> tuple[bool, bool]:
        """Then give the model the target's statistics, and say if views may mirror and recolour.

        Those statistics remove a shift's bias, but also some of the true mix. So the mix is taken
        to lie midway between the answers before and after.
        """
        features = features_of(self.model, scenes)
        before = self.model.classify(features)
        self.labels = {head: _cluster_labels(features, z, TRUST) for head, z in before.items()}
        self.model = _with_statistics(self.model, scenes)
        features = features_of(self.model, scenes)
        after = self.model.classify(features)
        self.mixes = {h: torch.cat([before[h], z]).softmax(1).mean(0) for h, z in after.items()}
        self._renew_labels(features)
        images, logits = scenes[:MOST_IMAGES].images, {h: z[:MOST_IMAGES] for h, z in after.items()}
        return (
            tolerates_mirror(self.model, images, logits["class"].argmax(1)),
            tolerates_recolouring(self.model, images, logits),
        )

    @torch.no_grad()
    def _renew_labels(self, features: Tensor) -> None:
        for head, logits in self.model.classify(features).items():
            latest = _balanced(_cluster_labels(features, logits, TRUST), self.mixes[head])
            self.labels[head] = self.labels[head].lerp(latest, RENEWAL)


def _balanced(labels: Tensor, mix: Tensor) -> Tensor:
    """Sinkhorn's scaling moves soft labels towards this mix, so that no class swallows another."""
    for _ in range(BALANCING_ROUNDS):
        labels = normalize(labels * mix / labels.mean(0).clamp_min(1e-6), p=1)
    return labels


def _loss(logits: Tensor, labels: Tensor, mix: Tensor) -> Tensor:
    """Cross-entropy to the sharpened labels, as far as each is sure, plus KL(mean p || mix)."""
    errors = cross_entropy(logits, normalize(labels.square(), p=1), reduction="none")
    shares = logits.softmax(1).mean(0) + 1e-8
    return (labels.amax(1) * errors).mean() + xlogy(shares, shares / (mix + 1e-6)).sum()


@torch.no_grad()
def refit_head(model: Model, features: Tensor) -> None:
    """In place. Ridge regression moves the logits towards the clusters' labels, at their margin."""
    head, logits = model.heads["class"], model.classify(features)["class"]
    layer, x = classifier(head), penultimate(head, model.neck(features)).cpu()
    assert isinstance(layer, nn.Linear)
    logits, aims = (
        z - z.mean(1, keepdim=True) for z in (logits, _cluster_labels(features, logits))
    )
    moves = (aims * logits.amax(1).mean() / aims.amax(1).mean() - logits).cpu()
    centre = x.mean(0)
    gram = (x - centre) @ (x - centre).T
    penalty = gram.diagonal().mean() * torch.eye(len(x))  # An image's mean squared length.
    change = torch.linalg.solve(gram + penalty, moves - moves.mean(0)).T @ (x - centre)
    layer.weight.add_(change.to(layer.weight))
    bias_of(layer).add_((moves.mean(0) - change @ centre).to(layer.weight))


@torch.no_grad()
def features_of(model: Model, scenes: Batch, *, mirror: bool = False) -> Tensor:
    """By this model, which need not be the one that the batch caches."""
    parts = (part.images for part in scenes.split(CHUNK))
    return torch.cat([model.features(images.flip(-1) if mirror else images) for images in parts])


def _cluster_labels(features: Tensor, logits: Tensor, trust: float = 0) -> Tensor:
    unknown = torch.full((len(features),), -1, device=features.device)
    return pseudo_labels(features, logits, unknown, trust)
