"""Published estimators of accuracy, which read only the calibrated probabilities."""

from abc import abstractmethod
from typing import Literal

import torch
from torch import Tensor

from zoo import Batch, Logits, Model, Monitor, Report, Source
from zoo_builtin.stats.label_statistics import temperature
from zoo_builtin.stats.transport import matched_probabilities

EM_ITERATIONS = 100


class ConfidenceEstimator(Monitor):
    """Compares the target's probabilities with those of held-out source images."""

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        logits, labels = source.validation.batch.logits["class"], source.validation.labels["class"]
        divisor = temperature(logits, labels)
        return {"temperature": divisor, "p": (logits / divisor).softmax(1), "labels": labels}

    def start(self) -> None:
        self.source, self.labels = self.calibration["p"].cpu(), self.calibration["labels"].cpu()
        self.source_accuracy = (self.source.argmax(1) == self.labels).float().mean().item()
        self.probabilities: list[Tensor] = []

    def observe(self, batch: Batch, logits: Logits) -> None:
        scaled = logits["class"].float() / self.calibration["temperature"]
        self.probabilities.append(scaled.softmax(1).cpu())

    def report(self) -> Report:
        accuracy = min(max(self.estimate(torch.cat(self.probabilities)), 0), 1)
        return Report(explanation=f"It estimates an accuracy of {accuracy:.1%}.", accuracy=accuracy)

    @abstractmethod
    def estimate(self, p: Tensor) -> float:
        """The accuracy of these (N, classes) probabilities."""

    def share_above_threshold(self, source_scores: Tensor, scores: Tensor) -> float:
        """The threshold is the score that as many source images pass as are right."""
        threshold = source_scores.quantile(1 - self.source_accuracy)
        return (scores >= threshold).float().mean().item()


class Doc(ConfidenceEstimator):
    """Estimate accuracy as the source's, less the fall in mean confidence."""

    citation = "Guillory et al., Predicting with confidence on unseen distributions, 2021"

    def estimate(self, p: Tensor) -> float:
        return self.source_accuracy - (self.source.amax(1).mean() - p.amax(1).mean()).item()


class Atc(ConfidenceEstimator):
    """Estimate accuracy as the share of confidences above a threshold set on the source."""

    citation = (
        "Garg et al., Leveraging unlabeled data to predict out-of-distribution performance, 2022"
    )

    def estimate(self, p: Tensor) -> float:
        return self.share_above_threshold(self.source.amax(1), p.amax(1))


class Cott(ConfidenceEstimator):
    """Match the probabilities to labels in the expected mix, and threshold them as ATC does."""

    citation = "Lu et al., Characterizing out-of-distribution error via optimal transport, 2023"

    mix: Literal["estimated", "source"] = "estimated"
    """The mix of classes: by expectation-maximisation or, as in the paper, the source's."""

    def estimate(self, p: Tensor) -> float:
        source_mix = self.labels.bincount(minlength=p.shape[1]) / len(self.labels)
        mix = source_mix
        if self.mix == "estimated":
            ratios = p / self.source.mean(0).clamp_min(1e-6)
            for _ in range(EM_ITERATIONS):
                mix = mix * (ratios.T @ (ratios @ mix + 1e-12).reciprocal()) / len(p)
        return self.share_above_threshold(
            matched_probabilities(self.source, source_mix), matched_probabilities(p, mix)
        )
