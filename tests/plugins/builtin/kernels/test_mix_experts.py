import numpy as np
import pytest

from zoo_builtin.stats.mix_experts import forward_backward

PRIOR = np.full(4, 0.25)


def follow(labels, batch_size, *, look_ahead, memory=2):
    """The filter's outputs and last counts, for a model that gives each label a probability 0.7."""
    ratios = (0.1 + 0.6 * np.eye(4)[labels]) / PRIOR
    counts, weights = np.zeros((memory + 9, 4)), np.eye(1, memory + 9)[0]
    settings = (memory, 5, 0.01, 1e-4, 12, 0.05, look_ahead)
    batches = np.split(ratios, len(ratios) // batch_size)
    outputs = [forward_backward(batch, PRIOR, counts, weights, *settings) for batch in batches]
    return *map(np.concatenate, zip(*outputs, strict=True)), counts


def test_the_first_image_gets_the_models_own_answer():
    posteriors, shifted, _ = follow([2], 1, look_ahead=False)
    assert posteriors[0] == pytest.approx([0.1, 0.1, 0.7, 0.1])
    # Half of the switches lead to a new mix, which fits as well and pays the penalty.
    assert shifted[0] == pytest.approx(5e-5 / (5e-5 + (1 - 5e-5) * np.exp(0.05)))


def test_filtering_does_not_depend_on_the_batches():
    labels = [0] * 60 + [3] * 60
    whole, single = (follow(labels, size, look_ahead=False) for size in (120, 1))
    for got, wanted in zip(whole, single, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_lasting_mix_is_found_and_remembered_and_looking_ahead_finds_it_sooner():
    labels = [0, 1, 2, 3] * 10 + [1] * 60
    posteriors, filtered, counts = follow(labels, 100, look_ahead=False)
    _, smoothed, _ = follow(labels, 100, look_ahead=True)
    assert filtered[:45].max() < 0.1 < 0.9 < min(filtered[-1], smoothed[45])
    assert posteriors[-1, 1] > 0.95
    assert counts[1].argmax() == 1 and not counts[0].any()
