"""Laplacian-adjusted maximum-likelihood estimation."""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from zoo import Batch, Logits, Method, may_hold

MOST_ITERATIONS = 100


class Lame(Method):
    """Make a batch's predictions agree where its features are close. No weight changes."""

    citation = "Boudiaf et al., Parameter-free online test-time adaptation, 2022"
    frozen_backbone = True

    affinity: Literal["rbf", "linear", "knn"] = "rbf"
    """A Gaussian of the features' distance, their dot product, or links to the nearest."""
    neighbours: PositiveInt = 5
    """Sets the Gaussian's width, or the number of links."""

    def predict(self, batch: Batch) -> Logits:
        if len(batch) == 1:
            return batch.logits
        affinities = self._affinities(normalize(batch.features))
        return {
            head: _laplacian_assignment(scores, affinities) for head, scores in batch.logits.items()
        }

    def _affinities(self, features: Tensor) -> Tensor:
        if self.affinity == "linear":
            return features @ features.T
        distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
        nearest, order = distances.sort(1)
        if self.affinity == "knn":
            return torch.zeros_like(distances).scatter(1, order[:, 1 : self.neighbours + 1], 1)
        width = nearest[:, : self.neighbours][:, -1].mean().clamp_min(1e-12)
        return (-distances.square() / (2 * width**2)).exp()


def _laplacian_assignment(logits: Tensor, affinities: Tensor) -> Tensor:
    """The logarithm of the assignments that minimise the Laplacian energy.

    With p the softmax and W the affinities, it iterates Y = softmax(ln p + W Y).
    """
    unary = -(logits.softmax(1) + 1e-10).log()
    field, last = -unary, unary.new_zeros(())
    assigned, is_moving = field.softmax(1), unary.new_ones((), dtype=torch.bool)
    for iteration in range(MOST_ITERATIONS):
        field = (affinities @ assigned - unary).where(is_moving, field)
        assigned = field.softmax(1)
        energy = (assigned * (assigned.clamp_min(1e-20).log() - field)).sum()
        if iteration > 1:
            is_moving = is_moving & ((energy - last).abs() > 1e-8 * last.abs())
        if not may_hold(is_moving):
            break
        last = energy
    return field.log_softmax(1)
