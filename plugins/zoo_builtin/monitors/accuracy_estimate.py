"""zoo's estimate of accuracy without labels. `docs/evaluate.md` has the formulas and results.

Its constants were fitted on the development half of `benchmarks/pairs.py`.
"""

from math import sqrt

import torch
from scipy.optimize import brentq
from torch import Tensor
from torch.nn.functional import cross_entropy

from zoo import Batch, Logits, Model, Monitor, Report, Source
from zoo_builtin.stats.clusters import centred, embed, narrowed, relabel, standardised
from zoo_builtin.stats.rehearsal import calibrate_rehearsal, rehearse
from zoo_builtin.stats.restyle import StyleMeter
from zoo_builtin.stats.transport import matched_probabilities

CLUSTERED_TOGETHER = 2500
"""More images are clustered in parts."""
IMAGES_A_CLASS = 6
"""With fewer for each class that is answered, clusters are weak evidence."""
Z = 1.645


class AccuracyEstimate(Monitor):
    """Estimate accuracy from the target's clusters, and a rehearsal on restyled source images."""

    @property
    def needs_source(self) -> bool:
        return False

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return calibrate_rehearsal(model, source)

    def start(self) -> None:
        self.features: list[Tensor] = []
        self.logits: list[Tensor] = []
        self.meter = StyleMeter()
        self.can_rehearse = bool(self.calibration)
        """A rehearsal runs the source model, so it says nothing of another method's answers."""

    def observe(self, batch: Batch, logits: Logits) -> None:
        self.features.append(narrowed(batch.features))
        self.logits.append(logits["class"].float().cpu())
        if self.can_rehearse:
            self.can_rehearse = torch.allclose(logits["class"], batch.logits["class"], atol=1e-3)
            for part in batch.split(64):
                self.meter.add(part.images)

    @torch.no_grad()
    def report(self) -> Report:
        logits = torch.cat(self.logits)
        scaled, (count, classes) = standardised(logits), logits.shape
        answers, beliefs = logits.argmax(1), _beliefs(torch.cat(self.features), scaled)
        agreement = (beliefs.argmax(1) == answers).float().mean().item()
        clustered = _from_clusters(scaled, agreement)
        shares = answers.bincount(minlength=classes) / count
        density = min(count / (IMAGES_A_CLASS * shares.count_nonzero().item()), 1)
        if self.can_rehearse:
            labels = self.calibration["rehearsal/labels"].cpu()
            mix = labels.bincount(minlength=classes) / len(labels)
            rehearsed = self._from_rehearsal(logits, labels, density * agreement, density)
            accuracy = rehearsed + density / 2 * (clustered - rehearsed)
            margin = 0.03 + 0.05 * (1 - accuracy) + 0.3 * density * abs(clustered - rehearsed)
            sampling = 1 / count + (1 - density / 2) ** 2 / len(labels)
            basis = "the images' clusters, and a rehearsal on source images restyled like them"
        else:
            mix, accuracy = torch.full((classes,), 1 / classes), clustered
            margin = 0.06 + 0.12 * (1 - accuracy) + 0.3 * (1 - density)
            sampling, basis = 1 / count, "the images' clusters alone"
        # Answers in another mix may be right, or a collapse onto a few classes.
        margin += 0.2 * (shares - mix).abs().sum().item() / 2
        margin = sqrt(margin**2 + Z**2 * max(accuracy * (1 - accuracy), 0.05) * sampling)
        chances = (beliefs.gather(1, answers[:, None])[:, 0] + scaled.softmax(1).amax(1)) / 2
        return Report(
            explanation=f"The estimate of {accuracy:.1%} rests on {basis}.",
            accuracy=accuracy,
            low=max(accuracy - margin, 0),
            high=min(accuracy + margin, 1),
            correctness=_with_mean(chances, accuracy).numpy(),
            class_mix=((shares + beliefs.mean(0)) / 2).tolist(),
        )

    def _from_rehearsal(
        self, logits: Tensor, labels: Tensor, agreed: float, density: float
    ) -> float:
        """The rehearsal's accuracy, less what the target shows beyond the rehearsed change."""
        restyled = rehearse(self.model, self.calibration, self.meter.style())
        clean, rehearsal = (
            self.model.classify(features)["class"].float().cpu()
            for features in (self.calibration["rehearsal/features"], restyled)
        )
        on_source, on_target = _calibrated(clean, labels, logits)
        is_shifted = min(max(_confidence(on_source) - _confidence(on_target), 0) / 0.15, 1)
        p, q = _calibrated(rehearsal, labels, logits)
        fall = _confidence(p) - _confidence(q)
        estimate = (p.argmax(1) == labels).float().mean().item() - fall
        # Confidence that is lost when the answers are forced into the source's mix of classes.
        mix = labels.bincount(minlength=p.shape[1]).float()
        lost, usual = (_confidence(x) - matched_probabilities(x, mix).mean().item() for x in (q, p))
        doubts = 0.35 * (agreed - density * estimate) - 0.7 * min(lost - usual, 0.2)
        return min(max(estimate - 0.8 * max(fall, 0) + is_shifted * doubts, 0.02), 1)


def _beliefs(features: Tensor, scaled: Tensor) -> Tensor:
    """Each image's soft label, by the clusters."""
    beliefs, parts = torch.empty_like(scaled), -(-len(scaled) // CLUSTERED_TOGETHER)
    for own in (slice(first, None, parts) for first in range(parts)):
        points = embed(features[own], scaled[own], logit_weight=0.6)
        beliefs[own] = relabel(points, 0.5 * scaled[own].log_softmax(1))
    return beliefs


def _from_clusters(scaled: Tensor, agreement: float) -> float:
    """The share of answers that the clusters uphold, less those that a bias in the logits gives."""
    overturned = (centred(scaled).argmax(1) != scaled.argmax(1)).float().mean().item()
    # Clear answers that favour some classes show another mix, and no bias.
    vagueness = min((1 - _confidence(scaled.softmax(1))) / 0.2, 1)
    return max(agreement - vagueness * min(overturned, 0.3), 0.02)


def _calibrated(reference: Tensor, labels: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Both as probabilities, at the temperature that suits the labelled reference."""
    candidates = reference.std(1).mean().clamp_min(1e-9) * torch.logspace(-1.5, 1, 101)
    smoothing = 1 / (len(labels) + 2)  # Or, with every image right, colder would always be better.
    losses = [cross_entropy(reference / t, labels, label_smoothing=smoothing) for t in candidates]
    temperature = candidates[torch.stack(losses).argmin()]
    return (reference / temperature).softmax(1), (logits / temperature).softmax(1)


def _confidence(p: Tensor) -> float:
    return p.amax(1).mean().item()


def _with_mean(chances: Tensor, mean: float) -> Tensor:
    """The chances, with their log-odds shifted until they have this mean."""
    odds, mean = chances.logit(1e-4), min(max(mean, 1e-3), 1 - 1e-3)
    return (odds + brentq(lambda by: (odds + by).sigmoid().mean().item() - mean, -30, 30)).sigmoid()
