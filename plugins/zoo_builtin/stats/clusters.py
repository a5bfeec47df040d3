"""Relabel a target by its own clusters. `docs/evaluate.md` gives the formulas. All on the CPU."""

from functools import lru_cache
from math import log

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize, one_hot

DIRECTIONS = 64
"""An image's point keeps this many principal directions of the features."""
WIDEST_FEATURES = 1024
"""Wider ones are first projected at random to this width."""
NEIGHBOURS = 10
IMAGES_A_NEIGHBOUR = 20
"""A small target gets fewer neighbours, or they would reach into other classes."""
SPREAD = 0.8
"""The share of an image's label that comes from its neighbours."""
SPREAD_STEPS = 10
ROUNDS = 10
SHARPNESS = 30.0
"""Of the cosine to a class's mean, as a logit."""
ANCHOR_IMAGES = 5.0
"""A class's first mean counts as this many images."""
LABEL_WEIGHT = 10.0
"""A labelled image counts as this many."""


def embed(features: Tensor, logits: Tensor, logit_weight: float) -> Tensor:
    """A unit point for each image: its features, half whitened, beside its centred logits.

    Whitening keeps a few strong directions, such as the background, from deciding who is near.
    """
    x = narrowed(features)
    x = normalize(x - x.mean(0))
    values, vectors = torch.linalg.eigh((x.T @ x).double())
    whitening = (vectors / values.clamp_min(1e-6) ** 0.25)[:, -DIRECTIONS:].float()
    whitened = normalize(x @ whitening)
    points = torch.cat([whitened, logit_weight * normalize(centred(logits))], 1)
    return normalize(points - points.mean(0))


def narrowed(features: Tensor) -> Tensor:
    """As float32 rows on the CPU, at most WIDEST_FEATURES wide."""
    x = features.flatten(1).float().cpu()
    return x if x.shape[1] <= WIDEST_FEATURES else x @ _projection(x.shape[1])


@lru_cache(1)
def _projection(width: int) -> Tensor:
    return torch.randn(width, WIDEST_FEATURES, generator=torch.Generator().manual_seed(0))


def centred(logits: Tensor) -> Tensor:
    """Less each image's mean over the classes, and then each class's mean over the images."""
    rows = logits - logits.mean(1, keepdim=True)
    return rows - rows.mean(0)


def standardised(logits: Tensor) -> Tensor:
    """At a scale that no temperature changes: the best leads the mean by 4 + ln K, on average."""
    z = logits.float().cpu()
    z = (z - z.amax(1, keepdim=True)).nan_to_num(neginf=-50)  # A method may rule a class out.
    return z * (4 + log(z.shape[1])) / (-z.mean()).clamp_min(1e-9)


def relabel(points: Tensor, log_prior: Tensor, labels: Tensor | None = None) -> Tensor:
    """(N, classes) soft labels that agree with both the model and the clusters.

    `log_prior` is the model's log-probabilities, times the weight that they should get.
    `labels` has the known classes, and -1 for the rest.
    """
    labels = torch.full((len(points),), -1) if labels is None else labels
    is_known, weights = (labels >= 0)[:, None], _neighbour_weights(points)
    known = one_hot(labels.clamp_min(0), log_prior.shape[1]) * is_known

    def spread(p: Tensor) -> Tensor:
        """Label propagation: the fixed point of q = SPREAD * W q + (1 - SPREAD) * p."""
        q = p = torch.where(is_known, LABEL_WEIGHT * known, p)
        for _ in range(SPREAD_STEPS):
            q = SPREAD * torch.from_numpy(weights @ q.numpy()) + (1 - SPREAD) * p
        return torch.where(is_known, known, normalize(q, p=1))

    q = spread((2 * log_prior).softmax(1))
    anchors = normalize(q.T @ points)
    for _ in range(ROUNDS):
        means = normalize((q + LABEL_WEIGHT * known).T @ points + ANCHOR_IMAGES * anchors)
        q = spread((SHARPNESS * points @ means.T + log_prior).softmax(1))
    return q


def _neighbour_weights(points: Tensor) -> csr_array:
    """The sparse graph W: cubed cosines to the nearest points, symmetric, each row summing to 1."""
    k = min(NEIGHBOURS, max(len(points) // IMAGES_A_NEIGHBOUR, 2), len(points) - 1)
    cosines, nearest = (points @ points.T).fill_diagonal_(-1).topk(k)
    weights = torch.zeros(len(points), len(points)).scatter_(1, nearest, cosines.clamp_min(0) ** 3)
    return csr_array(normalize(weights + weights.T, p=1).numpy())
