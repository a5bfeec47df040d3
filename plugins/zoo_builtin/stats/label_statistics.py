"""A model's calibrated probabilities, and how they fall on held-out source images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from zoo import Labelled, Logits, Model
from zoo_builtin.nn.heads import bias_of, classifier, require_linear_heads
from zoo_builtin.stats.stored import flattened, group_of

FLOOR = 1e-6
"""Stands for the frequency of a class that was never seen."""


def temperature(logits: Tensor, labels: Tensor) -> Tensor:
    """The divisor of the logits, from 1 to 10, under which the labels are likeliest.

    It never goes below 1: where every image is right, as when the model trained on them, a
    sharper softmax would always be likelier.
    """
    candidates = torch.logspace(0, 1, 49).to(logits.device)  # MPS has no logspace.
    return candidates[torch.stack([cross_entropy(logits / t, labels) for t in candidates]).argmin()]


def as_mix(estimate: Tensor) -> Tensor:
    """Without its negative entries, and summing to 1."""
    positive = estimate.clamp_min(0) + FLOOR**2
    return positive / positive.sum()


@dataclass(frozen=True)
class Temperatures:
    """Calibrates each head's probabilities."""

    temperature: dict[str, Tensor]

    @classmethod
    def of(cls, validation: Labelled) -> Self:
        """Measure the source model on images that it was not trained on."""
        logits = validation.batch.logits
        return cls({head: temperature(z, validation.labels[head]) for head, z in logits.items()})

    def stored(self) -> dict[str, Tensor]:
        """As tensors, for a calibration."""
        return flattened(**vars(self))

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """The inverse of `stored`."""
        return cls(*(group_of(stored, name) for name in cls.__dataclass_fields__))

    def log_probabilities(self, logits: Logits) -> Logits:
        """Calibrated by the temperatures."""
        return {head: (z / self.temperature[head]).log_softmax(1) for head, z in logits.items()}

    def fold_into(self, model: Model, offsets: Logits) -> Model:
        """Build the temperatures, and these additions to the logits, into the model's heads."""
        require_linear_heads(model)
        for name, head in model.heads.items():
            layer, divisor = classifier(head), self.temperature[name]
            layer.weight.div_(divisor)
            bias_of(layer).div_(divisor).add_(offsets.get(name, 0))
        return model


@dataclass(frozen=True)
class LabelStatistics(Temperatures):
    """Each field has a tensor for each head."""

    mean_prediction: dict[str, Tensor]
    confusion: dict[str, Tensor]
    """Entry (i, j) is the joint frequency of the soft prediction i and the label j."""

    @classmethod
    def of(cls, validation: Labelled) -> Self:
        """Measure the source model on images that it was not trained on."""
        found = cls(Temperatures.of(validation).temperature, {}, {})
        for head, logits in validation.batch.logits.items():
            labels, classes = validation.labels[head], logits.shape[1]
            p = (logits / found.temperature[head]).softmax(1)
            found.mean_prediction[head] = p.mean(0).clamp_min(FLOOR)
            found.confusion[head] = p.T @ one_hot(labels, classes).to(p) / len(p)
        return found

    def label_frequencies(self, head: str) -> Tensor:
        """The source's mix of labels."""
        return self.confusion[head].sum(0).clamp_min(FLOOR)

    def unmixing(self, head: str) -> Tensor:
        """BBSE's matrix, from a mean prediction to the mix of labels that would cause it.

        With confusion C and label frequencies f, it is diag(f) (C'C + 1e-8 I)^-1 C'.
        """
        confusion, frequencies = self.confusion[head].cpu().double(), self.label_frequencies(head)
        normal = confusion.T @ confusion + 1e-8 * torch.eye(len(confusion))
        inverse = torch.linalg.solve(normal, confusion.T).float().to(frequencies)
        return frequencies[:, None] * inverse
