"""Refit the heads' last layer to a few images of each class, among the source's."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, one_hot

from zoo import Labelled, Model
from zoo_builtin.nn.heads import bias_of, classifier, penultimate
from zoo_builtin.stats.source_summary import SourceSummary

STEPS = 300
LEARNING_RATE = 0.15
DRAWS = 128
"""Each step takes this many synthetic target features, and as many of the source's."""
SPREAD = 2.5
"""Draws vary this many times as much as a source class does, as their mean is uncertain."""


def refit_classifier(
    model: Model, support: Labelled, summary: SourceSummary, source_share: float
) -> None:
    """Fit in place, to draws around the support's class means and to the source's features.

    A few images tell where a class lies, but not how it varies, so that is borrowed from the
    source. A draw is (x + mean of x's class) / 2 + SPREAD * r, for a support feature x and a
    source feature's residual r from its own class's mean.
    """
    with torch.no_grad():
        features = torch.cat([model.features(part.images) for part in support.batch.split(64)])
    for name, head in model.heads.items():
        layer, labels, source_labels = classifier(head), support.labels[name], summary.labels[name]
        own, source = penultimate(head, features), penultimate(head, summary.features)
        means = _class_means(own, labels, layer.out_features)
        residuals = source - _class_means(source, source_labels, layer.out_features)[source_labels]
        # The change is learned in coordinates that whiten the residuals, which needs fewer steps.
        values, vectors = torch.linalg.eigh(residuals.T.cov(correction=0).cpu())
        white = (vectors / (values + values.mean() + 1e-8).sqrt()).to(source) / len(values) ** 0.5
        centre = source.mean(0)
        change = torch.zeros_like(layer.weight, requires_grad=True)
        offset = torch.zeros_like(bias_of(layer), requires_grad=True)
        optimizer = torch.optim.Adam([change, offset], LEARNING_RATE)
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
        for _ in range(STEPS):
            picked, replayed, noise = (
                torch.randint(len(x), (DRAWS,)) for x in (own, source, source)
            )
            drawn = means[labels[picked]].lerp(own[picked], 0.5) + SPREAD * residuals[noise]
            x = torch.cat([drawn, source[replayed]])
            logits = layer(x) + linear(x - centre, change @ white.T, offset)
            target_loss = cross_entropy(logits[:DRAWS], labels[picked])
            source_loss = cross_entropy(logits[DRAWS:], source_labels[replayed])
            target_loss.lerp(source_loss, source_share).backward()
            optimizer.step()
            optimizer.zero_grad()
            decay.step()
        with torch.no_grad():
            layer.weight.add_(change @ white.T)
            layer.bias.add_(offset - change @ white.T @ centre)


def _class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    members = one_hot(labels, classes).to(features)
    return members.T @ features / members.sum(0).clamp_min(1)[:, None]
