"""Estimates of accuracy: where the answer can be worked out, and for a model that has learned."""

import pytest
import torch

from zoo_builtin.monitors.accuracy_estimate import AccuracyEstimate
from zoo_builtin.monitors.confidence_estimators import Atc, Cott, Doc


def rows(confidences, answers):
    first = torch.tensor(
        [c if k == 0 else 1 - c for c, k in zip(confidences, answers, strict=True)]
    )
    return torch.stack([first, 1 - first], 1)


@pytest.mark.parametrize(
    ("monitor", "expected"),
    [(Doc(), 0.75 + 0.8 - 0.75), (Atc(), 0.75), (Cott(), 0.75), (Cott(mix="source"), 0.25)],
)
def test_on_a_target_of_one_class(monitor, expected):
    # Three of the source's four answers are right, so ATC's threshold lies between 0.6 and 0.7.
    # The source's mix forces three target images into class 1, where they have p < 0.5.
    source = {"p": rows([0.9, 0.8, 0.7, 0.6], [0, 1, 1, 0]), "labels": torch.tensor([0, 1, 1, 1])}
    started = monitor.begin(None, source | {"temperature": torch.tensor(1.0)})
    started.observe(None, {"class": rows([0.95, 0.9, 0.8, 0.55], [0] * 4).log()})
    assert started.report().accuracy == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shift", ["clean", "blurred", "faint", "recoloured"])
def test_the_estimate_follows_a_learned_models_accuracy(
    learned, learned_source, shifted_digits, shift
):
    target, options = shifted_digits(shift), AccuracyEstimate()
    monitor = options.begin(learned, options.calibrate(learned, learned_source))
    monitor.observe(target.batch, target.batch.logits)
    truth = (target.batch.logits["class"].argmax(1) == target.labels["class"]).float().mean()
    tolerance = 0.06 if shift == "clean" else 0.13
    assert monitor.report().accuracy == pytest.approx(truth.item(), abs=tolerance)
