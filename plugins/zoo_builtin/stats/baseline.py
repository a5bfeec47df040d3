"""How a model behaves on its reference's images: what an estimate measures a target against."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from zoo import Model, Source
from zoo_builtin.stats.class_geometry import ClassGeometry, variance
from zoo_builtin.stats.clusters import standardised
from zoo_builtin.stats.early_moments import early_moments
from zoo_builtin.stats.second_view import MOST_IMAGES, consistency, second_logits, tolerates_mirror
from zoo_builtin.stats.spectrum import mean_colour, power_spectrum

PART = "accuracy/3"
TEMPERATURES = 31
LIKENESS_LEVELS = (0.05, 0.5, 0.8)
CHUNK = 256


@dataclass(frozen=True)
class Baseline:
    """All on the CPU. Its size does not depend on the number of images."""

    temperatures: Tensor
    confidences: Tensor
    mean_predictions: Tensor
    """At each of those rising temperatures: the mean confidence, and the mean probabilities."""
    standard_confidence: Tensor
    """The mean confidence of `standardised` logits, for when no accuracy is known."""
    mean_logits: Tensor
    answer_counts: Tensor
    hits: Tensor
    """How many of the images behind `confidences` were right, and how many there were."""
    is_held_out: Tensor
    labels_are_answers: Tensor
    variance: Tensor
    """Of the images' points. This and the rest are of validation images, which fitted no mean."""
    likeness: Tensor
    """The quantiles LIKENESS_LEVELS of the cosine to the nearest class."""
    agreement: Tensor
    """Of the answers with the nearest class."""
    mirror: Tensor
    consistency: Tensor
    """Whether the second view is mirrored, and how its logits correlate with the first's."""
    colour: Tensor
    power: Tensor
    """The images' mean colour and power spectrum."""
    moments: Tensor
    """Of the early stages' outputs."""

    @classmethod
    def of(cls, model: Model, source: Source, geometry: ClassGeometry) -> Self:
        """It takes up to four more passes over at most MOST_IMAGES images."""
        check = source.validation if len(source.validation) else source.train
        parts = (check, source.train)
        logits = torch.cat([part.batch.logits["class"].float().cpu() for part in parts])
        labels = torch.cat([part.labels["class"].cpu() for part in parts])
        is_held_out = source.is_held_out and len(source.validation) > 0
        # If no image is held out, none is better than another, and more give a steadier mean.
        graded = slice(len(check) if is_held_out else None)
        spread = logits.std(1).mean().nan_to_num().clamp_min(1e-9)
        temperatures = spread * torch.logspace(-2, 1, TEMPERATURES)
        softened = ((logits / temperature).softmax(1) for temperature in temperatures)
        curves = [(p[graded].amax(1).mean(), p.mean(0)) for p in softened]
        answers, points = logits.argmax(1), geometry.points(check.batch.features)
        images = check.batch[:MOST_IMAGES].images.cpu()
        mirror = tolerates_mirror(model, images, answers[: len(images)])
        second = second_logits(model, images, mirror=mirror)
        spaced = source.train.batch[:: -(-len(source.train) // MOST_IMAGES)].images.float().cpu()
        return cls(
            temperatures=temperatures,
            confidences=torch.stack([confidence for confidence, _ in curves]),
            mean_predictions=torch.stack([mean for _, mean in curves]),
            standard_confidence=standardised(logits).softmax(1).amax(1).mean(),
            mean_logits=logits.mean(0),
            answer_counts=answers.bincount(minlength=logits.shape[1]),
            hits=torch.tensor([(answers == labels)[graded].sum(), len(labels[graded])]),
            is_held_out=torch.tensor(is_held_out),
            labels_are_answers=torch.tensor(source.labels_are_answers),
            variance=torch.tensor(variance(points)),
            likeness=geometry.likeness(points).quantile(torch.tensor(LIKENESS_LEVELS)),
            agreement=torch.tensor(geometry.agreement(points, answers[: len(check)]) or 0.0),
            mirror=torch.tensor(mirror),
            consistency=torch.tensor(consistency(logits[: len(images)], second, logits.mean(0))),
            colour=mean_colour(spaced),
            power=power_spectrum(spaced),
            moments=early_moments(model, spaced),
        )

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """From what `calibrate_estimator` returned."""
        return cls(*(stored[field.name].cpu() for field in fields(cls)))

    def calibrated(self, accuracy: float) -> tuple[float, Tensor]:
        """The temperature that makes this the mean confidence, and the mean probabilities there."""
        place = np.interp(-accuracy, -self.confidences.numpy(), np.arange(TEMPERATURES))
        lower = min(int(place), TEMPERATURES - 2)
        temperature, mean = (
            table[lower].lerp(table[lower + 1], float(place - lower))
            for table in (self.temperatures, self.mean_predictions)
        )
        return temperature.item(), mean


@torch.no_grad()
def calibrate_estimator(model: Model, source: Source) -> dict[str, Tensor]:
    """The part PART of a reference, which `accuracy_estimate` and `unfamiliar` share."""
    features = torch.cat([part.features.cpu() for part in source.train.batch.split(CHUNK)])
    geometry = ClassGeometry.of(features, source.train.labels["class"])
    return geometry.stored() | vars(Baseline.of(model, source, geometry))
