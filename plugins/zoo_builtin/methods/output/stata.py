"""Transductive Gaussian clustering with statistical anchors."""

from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from zoo import Batch, Logits, Method, Model, Source
from zoo_builtin.methods.centring import centred_rows
from zoo_builtin.nn.heads import classifier, penultimate, require_linear_heads
from zoo_builtin.stats.source_summary import balanced

ROUNDS = 10
UPDATES_A_ROUND = 5
LIKELIHOOD_TEMPERATURE = 50
LEAST_VARIANCE = 1e-8
SOURCE_IMAGES = 2000


class StatA(Method):
    """Fit a Gaussian to each class in the batch, anchored to what the model knew of the class."""

    citation = "Zanella et al., Realistic test-time adaptation of vision-language models, 2025"
    needs = "heads that end in a linear layer"
    frozen_backbone = True
    calibration_options = ()

    anchor_weight: PositiveFloat = 1
    """A class's anchor counts as this many images."""
    neighbours: PositiveInt = 3
    """Each image is linked to this many."""
    memory: NonNegativeInt = 0
    """This many earlier images are clustered together with the batch."""
    source_means: bool = True
    """Anchor to these if there is a source. Else to the classifier's rows: text embeddings, say."""

    @property
    def needs_source(self) -> bool:
        return False

    def check(self, model: Model) -> None:
        require_linear_heads(model)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        sample, anchors = balanced(source.train, SOURCE_IMAGES), {}
        for name, head in model.heads.items():
            members = one_hot(sample.labels[name], len(model.classes[name])).float()
            anchors[name] = members.T @ normalize(penultimate(head, sample.batch.features))
        return anchors

    def start(self) -> None:
        self.earlier: list[Tensor] = []

    def predict(self, batch: Batch) -> Logits:
        features, logits = torch.cat([*self.earlier, batch.features]), {}
        self.earlier = [features[-self.memory :]] if self.memory else []
        for name, head in self.model.heads.items():
            x, layer = penultimate(head, features), classifier(head)
            anchors = self.calibration.get(name) if self.source_means else None
            anchors = normalize(centred_rows(layer) if anchors is None else anchors)
            logits[name] = self._assign(normalize(x), layer(x), anchors)[-len(batch) :]
        return logits

    def _assign(self, x: Tensor, logits: Tensor, anchors: Tensor) -> Tensor:
        """The logarithms of the assignments z, for unit features and anchors."""
        log_prior, z = logits.log_softmax(1), logits.softmax(1)
        links = self._links(x)
        shared = _scatter(x, z, anchors).sum(0) / len(x)
        means, variances = anchors, shared.expand_as(anchors)
        for _ in range(ROUNDS):
            evidence = log_prior + _log_density(x, means, variances) / LIKELIHOOD_TEMPERATURE
            for _ in range(UPDATES_A_ROUND):
                field = evidence + links @ z
                z = field.softmax(1)
            counts = one_hot(z.argmax(1), len(anchors)).sum(0)[:, None]
            trust = counts / (counts + self.anchor_weight)
            means = normalize(anchors.lerp(normalize(z.T @ x), trust))
            observed = _scatter(x, z, means) / z.sum(0).clamp_min(1e-12)[:, None]
            variances = (shared + (anchors - means).square()).lerp(observed, trust)
        return field.log_softmax(1)

    def _links(self, x: Tensor) -> Tensor:
        """(W + W') / 2k, where W holds each image's cosines to its k nearest."""
        cosines = x @ x.T - 3 * torch.eye(len(x), device=x.device)
        values, nearest = cosines.topk(min(self.neighbours, len(x) - 1))
        graph = torch.zeros_like(cosines).scatter(1, nearest, values)
        return (graph + graph.T) / (2 * self.neighbours)

    def state_dict(self) -> dict[str, Any]:
        return {"earlier": [features.clone() for features in self.earlier]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.earlier = state["earlier"]


def _scatter(x: Tensor, z: Tensor, means: Tensor) -> Tensor:
    """For each class and feature, the sum of z (x - mean)^2."""
    return z.T @ x.square() - 2 * means * (z.T @ x) + z.sum(0)[:, None] * means.square()


def _log_density(x: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    """(N, classes), under Gaussians with diagonal covariances, up to a constant."""
    precisions = 1 / variances.clamp_min(LEAST_VARIANCE)
    distances = x.square() @ precisions.T - 2 * x @ (means * precisions).T
    return -(distances + (means.square() * precisions - precisions.log()).sum(1)) / 2
