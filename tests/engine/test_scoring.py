"""Intervals hold the truth as often as they say, and scenes are found."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from torch.nn.functional import interpolate

import zoo
from zoo.engine.scoring.classes import calibration_error
from zoo.engine.scoring.gain import measured_gain
from zoo.engine.scoring.intervals import wilson


@pytest.mark.parametrize(("hits", "count"), [(0, 5), (17, 40), (300, 300)])
def test_wilsons_interval_is_scipys(hits, count):
    found, expected = (
        wilson(hits / count, count),
        binomtest(hits, count).proportion_ci(0.9, "wilson"),
    )
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-4)


def test_a_measured_gains_interval_holds_the_truth():
    draws = np.random.default_rng(0).choice([1, -1, 0], (400, 40), p=[0.12, 0.04, 0.84])
    gains = [measured_gain(own, 40) for own in draws]
    assert np.mean([gain.low <= 0.08 <= gain.high for gain in gains]) > 0.85


def test_calibration_error_does_not_let_errors_cancel():
    confidences, hits = np.repeat([0.95, 0.55], 2), np.array([1, 0, 1, 1])
    assert calibration_error(confidences, hits) == pytest.approx(0.45)


@pytest.fixture
def pictures():
    torch.manual_seed(0)
    coarse = interpolate(torch.rand(60, 3, 6, 6), 72, mode="bicubic")
    return 0.2 + 0.4 * coarse + 0.2 * interpolate(torch.rand(60, 1, 12, 12), 72)


def test_frames_that_shake_are_one_scene_and_other_images_are_not(pictures):
    frames = [pictures[:20, :, y : y + 64, x : x + 64] for y, x in ((4, 4), (2, 5), (6, 2), (4, 4))]
    video = torch.cat(frames) + 0.01 * torch.randn(80, 3, 64, 64)
    assert zoo.find_scenes(video, pictures[20:]).tolist() == list(range(20)) * 4
    assert zoo.find_scenes(pictures).tolist() == list(range(60))
    assert zoo.find_scenes(pictures[:1]).tolist() == [0]


def test_faint_images_under_one_tint_stay_distinct(pictures):
    faint = 0.05 * pictures + torch.tensor([0.6, 0.5, 0.3])[:, None, None]
    assert zoo.find_scenes(faint, pictures).tolist() == list(range(60))
