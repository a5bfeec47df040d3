"""Refit the heads' last layer to a few images of each class, among the source's."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, one_hot

from zoo import Labelled, Model
from zoo_builtin.nn.heads import classifier, penultimate

STEPS, DRAWS = 300, 128
RATE, SPREAD = 0.15, 2.5
"""Draws vary this many times as much as a source class does, as their mean is uncertain."""


def refit_classifier(
    model: Model, support: Labelled, stored: Mapping[str, Tensor], source_share: float
) -> None:
    """Fit in place, to draws around the support's class means and to the source's features.

    A few images tell where a class lies, but not how it varies. That is borrowed from the source.
    """
    with torch.no_grad():
        features = torch.cat([model.features(part.images) for part in support.batch.split(64)])
    for name, head in model.heads.items():
        layer, labels, source_labels = (
            classifier(head),
            support.labels[name],
            stored[f"labels/{name}"],
        )
        own, source = penultimate(head, features), penultimate(head, stored["features"])
        means = _class_means(own, labels, layer.out_features)
        variations = source - _class_means(source, source_labels, layer.out_features)[source_labels]

        # Steps are taken where the variations are white, which takes far fewer.
        values, vectors = torch.linalg.eigh(variations.T.cov(correction=0).cpu())
        white = (vectors / (values + values.mean() + 1e-8).sqrt()).to(source) / len(values) ** 0.5
        centre = source.mean(0)
        change = torch.zeros_like(layer.weight, requires_grad=True)
        offset = torch.zeros_like(layer.bias, requires_grad=True)
        optimizer = torch.optim.Adam([change, offset], RATE)
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
        for _ in range(STEPS):
            here, there, noise = (torch.randint(len(x), (DRAWS,)) for x in (own, source, source))
            drawn = means[labels[here]].lerp(own[here], 0.5) + SPREAD * variations[noise]
            x = torch.cat([drawn, source[there]])
            logits = layer(x) + linear(x - centre, change @ white.T, offset)
            target_loss = cross_entropy(logits[:DRAWS], labels[here])
            source_loss = cross_entropy(logits[DRAWS:], source_labels[there])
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
