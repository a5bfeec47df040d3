"""Carry a few labels to the images that are like them, as far as they foretell one another.

Where a label differs from the model's probabilities p, the difference is spread over similar images
by Gaussian process regression: q = p + K (K + noise)^-1 (labels - p). A model that is right on the
labelled images therefore stays as it is. Several such corrections are averaged, each weighted by
how well it gives each label from the others.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from zoo_builtin.stats.clusters import embed, relabel, standardised

SHARPNESS = 4.0
"""Two images are alike by exp(SHARPNESS * (cosine - 1))."""
NOISES = (1.0, 0.1)
"""Of a label, against the size of a correction: a cautious one and a bold one."""
PRIORS = ((0.4, 0.35, 0.05), (0.05, 0.1, 0.05))
"""The weights of no correction and of those two, from the model's answers and from its clusters."""
ODDS = 2.5
"""Each label that a correction gets wrong divides its weight by this."""
CONFIDENCE_WORTH = 5
"""As a guide to its accuracy, the model's own confidence counts as this many labels."""
SCALES = torch.logspace(-1.5, 0.5, 41)


class Correction(NamedTuple):
    """All on the CPU."""

    scale: float
    """The factor on the logits at which they are as sure as the labels show them to be right."""
    targets: Tensor
    """Each image's corrected probabilities."""
    mistakes: Tensor
    """For each labelled image, whether it is still wrong when its own label is left out."""


def correct(features: Tensor, logits: Tensor, labels: Tensor) -> Correction:
    """`labels` belong to the first images."""
    logits, labels, count = logits.float().cpu(), labels.cpu(), len(labels)
    truth, scaled = one_hot(labels, logits.shape[1]).float(), standardised(logits)
    claimed = float(logits.softmax(1).amax(1).mean())
    scale = fitting_scale(logits, logits[:count].argmax(1) == labels, claimed)
    own = (scale * logits).softmax(1)
    if len(logits) < 2:
        return Correction(scale, truth, logits.argmax(1) != labels)
    points = embed(features, scaled, logit_weight=0.6)
    clustered = relabel(embed(features, scaled, logit_weight=0.2), 0.25 * scaled.log_softmax(1))
    kernel = (SHARPNESS * (points @ points[:count].T - 1)).exp()
    # Many labels of one class each count for less, or a common class would swallow a rare one.
    crowding = truth.sum(0)[labels].sqrt()
    inverses = [
        torch.linalg.inv((kernel[:count] + torch.diag(noise * crowding)).double()).float()
        for noise in NOISES
    ]
    candidates, foretold = [], []
    for start in (own, own.lerp(clustered, 0.75)):
        candidates.append(start)
        foretold.append(start[:count])
        for inverse in inverses:
            weights = inverse @ (truth - start[:count])
            candidates.append(start + kernel @ weights)
            foretold.append(truth - weights / inverse.diagonal()[:, None])  # Leave one out.
    worth = (1 / crowding) / (1 / crowding).mean()
    errors = (torch.stack(foretold).argmax(2) != labels).float() @ worth
    shares = torch.tensor(PRIORS).flatten() * ODDS ** (errors.min() - errors)

    def averaged(parts: list[Tensor]) -> Tensor:
        total = torch.einsum("c,cnk->nk", shares, torch.stack(parts))
        return normalize(total.clamp_min(0), p=1)

    targets = torch.cat([truth, averaged(candidates)[count:]])
    return Correction(scale, targets, averaged(foretold).argmax(1) != labels)


def fitting_scale(logits: Tensor, hits: Tensor, claimed: float) -> float:
    """The factor at which their mean confidence is the accuracy that `hits` and a claim show."""
    accuracy = (hits.sum() + CONFIDENCE_WORTH * claimed) / (len(hits) + CONFIDENCE_WORTH)
    scaled = standardised(logits)
    confidences = torch.stack([(one * scaled).softmax(1).amax(1).mean() for one in SCALES])
    lead = (logits.amax(1) - logits.mean(1)).mean().clamp_min(1e-9)
    return float(SCALES[(confidences - accuracy).abs().argmin()] * -scaled.mean() / lead)
