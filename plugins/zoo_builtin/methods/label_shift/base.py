"""Calibrated probabilities, and their correction for another mix of labels."""

from abc import abstractmethod
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from zoo import Batch, Logits, Method, Model, Source, Target
from zoo_builtin.nn.heads import classifier, require_linear_heads

FLOOR = 1e-6
"""Stands for the frequency of a class that was never seen."""


def temperature(logits: Tensor, labels: Tensor) -> Tensor:
    """The divisor of the logits under which the labels are likeliest.

    Where every image is right, as when the model trained on them, sharper is always likelier.
    So it never goes below 1, as if the model could only be too sure.
    """
    candidates = torch.logspace(0, 1, 49, device=logits.device)
    return candidates[torch.stack([cross_entropy(logits / t, labels) for t in candidates]).argmin()]


class Calibrated(Method):
    """Knows each head's temperature and mean prediction on held-out source images."""

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        stored = {}
        for head, logits in source.validation.batch.logits.items():
            labels, classes = source.validation.labels[head], logits.shape[1]
            stored[f"temperature/{head}"] = temperature(logits, labels)
            p = (logits / stored[f"temperature/{head}"]).softmax(1)
            stored[f"prior/{head}"] = p.mean(0).clamp_min(FLOOR)
            stored[f"confusion/{head}"] = p.T @ one_hot(labels, classes).to(p) / len(p)
        return stored

    def calibrated(self, logits: Logits) -> Logits:
        """Log-probabilities."""
        return {
            head: (scores / self.calibration[f"temperature/{head}"]).log_softmax(1)
            for head, scores in logits.items()
        }

    def label_frequencies(self, head: str) -> Tensor:
        """The source's mix of labels."""
        return self.calibration[f"confusion/{head}"].sum(0).clamp_min(FLOOR)

    def unmixing(self, head: str) -> Tensor:
        """BBSE's matrix, from a mean prediction to the mix of labels that would cause it."""
        confusion = self.calibration[f"confusion/{head}"].cpu().double()
        normal = confusion.T @ confusion + 1e-8 * torch.eye(len(confusion))
        frequencies = self.label_frequencies(head)
        return frequencies[:, None] * torch.linalg.solve(normal, confusion.T).float().to(
            frequencies
        )


def as_mix(estimate: Tensor) -> Tensor:
    """Without its negative entries, and summing to 1."""
    positive = estimate.clamp_min(0) + FLOOR**2
    return positive / positive.sum()


class Reweighted(Calibrated):
    """Adds the logarithm of each class's change in frequency."""

    def start(self) -> None:
        self.offsets: Logits = {}

    def reweighted(self, logits: Logits) -> Logits:
        """Calibrated log-probabilities, but for a constant, under the estimated mix."""
        return {h: z + self.offsets.get(h, 0) for h, z in self.calibrated(logits).items()}

    def export(self) -> Model:
        return self.folded(deepcopy(self.model))

    def folded(self, model: Model) -> Model:
        """The model, with the temperatures and offsets built into its heads."""
        require_linear_heads(model)
        for name, head in model.heads.items():
            layer, divisor = classifier(head), self.calibration[f"temperature/{name}"]
            layer.weight.div_(divisor)
            layer.bias.div_(divisor).add_(self.offsets.get(name, 0))
        return model


class FixedMix(Reweighted):
    """Estimates one mix of labels from the whole target."""

    predicts = "after"
    frozen_backbone = True

    def offline(self, shots: int) -> bool:
        return True

    @abstractmethod
    def change(self, head: str, p: Tensor) -> Tensor:
        """Each class's frequency in the target over the source's, from calibrated probabilities."""

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        for head, log_p in self.calibrated(target.stream.logits).items():
            self.offsets[head] = self.change(head, log_p.exp()).log()

    def predict(self, batch: Batch) -> Logits:
        return self.reweighted(batch.logits)
