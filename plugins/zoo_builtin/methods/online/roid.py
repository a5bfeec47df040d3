"""Robust online adaptation with weight ensembling, diversity weights and prior correction."""

from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from zoo import Logits, OnlineMethod, Subset, move_towards
from zoo_builtin.methods.centring import centred
from zoo_builtin.methods.online.augmentation import strong
from zoo_builtin.nn.losses import entropy, likelihood_ratio, symmetric


class Roid(OnlineMethod):
    """Self-train on diverse, certain images, pull back to the source, and correct the prior."""

    citation = (
        "Marsden, Döbler and Yang, Universal test-time adaptation through weight ensembling, "
        "diversity weighting, and prior correction, 2024"
    )

    lr: PositiveFloat = 2.5e-4
    """The size of the one step that each batch causes. Its authors use this for ViTs too."""
    consistency: bool = True
    """Also ask for the same prediction on an augmented copy."""
    flip: bool = True
    """The augmentation mirrors images. Turn it off for text."""
    prior_correction: bool = True
    """Scale the centred logits by the batch's smoothed mean prediction."""

    def start(self) -> None:
        super().start()
        self.mean_prediction = {
            head: self.model.mean.new_full((len(names),), 1 / len(names))
            for head, names in self.model.classes.items()
        }
        self.largest_batch = 0  # Stands for the configured batch size, which divides the loss.

    def adapt(self, images: Tensor) -> Logits:
        logits = self.forward(images, keep=True)
        self.largest_batch = max(self.largest_batch, len(images))
        weights = {head: self._weights(head, scores.detach()) for head, scores in logits.items()}
        losses = [(weights[head] * likelihood_ratio(logits[head])).sum() for head in logits]
        if self.consistency:
            kept = Subset(torch.stack(list(weights.values())).amax(0) > 0)
            augmented = strong(kept.pick(images), noisy=False, flip=self.flip)
            for head, scores in self.forward_subset(augmented, kept).items():
                losses.append((weights[head] * symmetric(logits[head], scores)).sum())
        self.step([loss / self.largest_batch for loss in losses])
        self.pull_back()
        return (
            {h: _prior_corrected(z) for h, z in logits.items()} if self.prior_correction else logits
        )

    def pull_back(self) -> None:
        """Weight ensembling: after each step, move a hundredth of the way back to the source."""
        move_towards(self.trained, self.initial, 0.01)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "recent": self.mean_prediction,
            "largest": self.largest_batch,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.mean_prediction, self.largest_batch = state["recent"], state["largest"]

    def _weights(self, head: str, logits: Tensor) -> Tensor:
        """exp(3 d c), for diversity d and certainty c in [0, 1]; 0 where d is below its mean."""
        p = logits.softmax(1)
        diversity = _min_max_scaled(1 - cosine_similarity(self.mean_prediction[head][None], p))
        certainty = _min_max_scaled(-entropy(logits))
        self.mean_prediction[head] = self.mean_prediction[head].lerp(p.mean(0), 0.1)
        return (3 * diversity * certainty).exp() * (diversity >= diversity.mean())


def _min_max_scaled(values: Tensor) -> Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp_min(1e-30)


def _prior_corrected(logits: Tensor) -> Tensor:
    """Prior correction. As in the authors' code, it scales logits, not probabilities.

    A product depends on where zero lies, so the logits are centred first. The prior is about 1 / K,
    which would flatten the softmax, so each image's logits then get their spread back.
    """
    count, classes = logits.shape
    prior = logits.softmax(1).mean(0)
    smoothing = max(1 / count, 1 / classes) / prior.max()
    logits = centred(logits)
    return normalize(centred(logits * (prior + smoothing))) * logits.norm(dim=1, keepdim=True)
