"""Each method wins back accuracy where it should, for a model that has learned its classes."""

import pytest

LARGE_STEPS = "optimizer: adam, lr: 0.01"
"""The published rates suit thousands of batches, and these streams have 64."""


def test_the_model_reads_digits_until_they_shift(accuracy_of):
    assert accuracy_of("static", "clean") > 0.8
    assert accuracy_of("static", "faint") < 0.5 and accuracy_of("static", "recoloured") < 0.5


@pytest.mark.parametrize(
    "method",
    [
        "bn",
        "adabn",
        "{use: alpha_bn, alpha: 0.9}",
        # Their teachers move by a thousandth at each step, so here only their statistics gain.
        "{use: cotta, flip: false, augmentations: 2}",
        "{use: rotta, flip: false}",
    ],
)
def test_the_targets_statistics_win_back_low_contrast(accuracy_of, method):
    assert accuracy_of(method, "faint", passes=2) > accuracy_of("static", "faint") + 0.15


@pytest.mark.parametrize(
    "options",
    [
        "tent",
        "eata, fisher_weight: 1",
        "rdumb",
        "sar",
        "deyo",
        "roid, flip: false",
        "cmf, flip: false",
    ],
)
def test_online_steps_gain_over_the_batchs_statistics_alone(accuracy_of, options):
    adapted = accuracy_of(f"{{use: {options}, {LARGE_STEPS}}}", "recoloured", passes=4)
    assert adapted > accuracy_of("bn", "recoloured") + 0.04


@pytest.mark.parametrize(
    "method",
    [
        "{use: shot, flip: false, epochs: 5, lr: 0.003}",
        "{use: aad, flip: false, epochs: 5, lr: 0.003}",
        "{use: bufr, epochs: 4}",
    ],
)
def test_training_on_the_whole_target_gains_over_its_statistics_alone(accuracy_of, method):
    assert accuracy_of(method, "recoloured") > accuracy_of("bn", "recoloured") + 0.08


@pytest.mark.parametrize(
    "method",
    [
        "{use: finetune, epochs: 30}",
        "{use: flextune, epochs: 30}",
        "{use: lp_ft, epochs: 30}",
        "auto_rgn",
        "refit",
        "surprise_plus",
    ],
)
def test_five_labels_a_class_gain_where_statistics_cannot(accuracy_of, method):
    without_labels = max(accuracy_of(other, "inverted") for other in ("static", "bn"))
    assert accuracy_of(method, "inverted") > without_labels + 0.06
