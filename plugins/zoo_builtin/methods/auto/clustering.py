"""Learn from a whole target's own clusters, once its answers show most of the source's classes."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import LinearLR, LRScheduler
from torch.special import entr, xlogy

from zoo import Batch, Method, Model, Target
from zoo_builtin.methods.few_shot.refit.body import pseudo_labels
from zoo_builtin.methods.normalisation.adabn import Adabn
from zoo_builtin.methods.offline.shot import Shot
from zoo_builtin.nn.heads import bias_of, classifier, penultimate
from zoo_builtin.stats.second_view import MOST_IMAGES, tolerates_mirror

EPOCHS = 10
RATE = 0.003
"""Adam's first, as a share of each tensor's typical weight."""
TRUST = 0.5
"""The share of a pseudo-label that is the model's own belief, as rare classes form no cluster."""
CHUNK = 128


def trained_on_clusters(model: Model, scenes: Batch) -> Model:
    """A copy whose body is trained, and whose batch normalisations have the target's statistics."""
    model = _fitted(Adabn().begin(model), scenes)
    with torch.no_grad():
        logits = model.classify(features_of(model, scenes))
    answers = logits["class"][:MOST_IMAGES].argmax(1)
    shot = _ShotAtMix(
        epochs=EPOCHS, flip=tolerates_mirror(model, scenes[:MOST_IMAGES].images, answers)
    )
    mixes = {head: scores.softmax(1).mean(0) for head, scores in logits.items()}
    model = _fitted(shot.begin(model, mixes), scenes)
    return _fitted(Adabn().begin(model), scenes)  # Training left those of jittered images.


def _fitted(method: Method, scenes: Batch) -> Model:
    method.fit(Target(stream=scenes))
    return method.export()


class _ShotAtMix(Shot):
    """SHOT, but aiming at the mix that is there, and not at an even one.

    Its pseudo-labels spread along neighbours, and each counts as far as they agree.
    """

    def _optimizer(self, trained: list[nn.Parameter], steps: int) -> tuple[Optimizer, LRScheduler]:
        """Under batch normalisation a weight's scale is arbitrary, so no fixed rate suits all."""
        sizes = [own.detach().square().mean().sqrt().item() for own in trained]
        adam = Adam(
            [{"params": [own], "lr": RATE * size} for own, size in zip(trained, sizes, strict=True)]
        )
        return adam, LinearLR(adam, 1, 0.1, steps)

    def _loss(self, head: str, logits: Tensor, labels: Tensor) -> Tensor:
        p, (agreement, guesses) = logits.softmax(1) + 1e-8, labels.max(1)
        error = (agreement * cross_entropy(logits, guesses, reduction="none")).mean()
        divergence = xlogy(p.mean(0), p.mean(0) / (self.calibration[head] + 1e-6)).sum()
        return self.label_weight * error + entr(p).sum(1).mean() + divergence

    @torch.no_grad()
    def _relabel(self, stream: Batch) -> dict[str, Tensor]:
        features = features_of(self.model, stream)
        logits = self.model.classify(features)
        return {head: _cluster_labels(features, scores, TRUST) for head, scores in logits.items()}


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
def features_of(model: Model, scenes: Batch) -> Tensor:
    """By this model, which need not be the one that the batch caches."""
    return torch.cat([model.features(part.images) for part in scenes.split(CHUNK)])


def _cluster_labels(features: Tensor, logits: Tensor, trust: float = 0) -> Tensor:
    unknown = torch.full((len(features),), -1, device=features.device)
    return pseudo_labels(features, logits, unknown, trust)
