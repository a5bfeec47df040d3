"""Gains, their intervals, and the finding."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from zoo.bench.report.gains import Comparison, Gain, comparisons
from zoo.bench.report.intervals import Difference, estimate
from zoo.bench.report.results import Results
from zoo.bench.store import RunFolder


def margin(differences):
    """Of a {(shift, seed, repeat): difference for each image}."""
    by_draw = {("", *draw): pd.Series(own, dtype=float) for draw, own in differences.items()}
    return estimate(by_draw).margin


def gain(method, points, *, worst=None, margin=1, oracle=False):
    overall, least = (Difference(own / 100, margin / 100) for own in (points, worst or points))
    return Gain(method, 0.5, overall, least, "fog", least.is_worse, 1, 1, oracle)


def test_one_draw_gives_the_paired_t_interval():
    differences = np.random.default_rng(0).choice([-1, 0, 1], 500, p=[0.05, 0.8, 0.15])
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    assert margin({("iid", 0, 0): differences}) == pytest.approx((high - low) / 2, rel=0.002)


def test_the_same_images_again_do_not_narrow_it():
    differences = np.random.default_rng(0).choice([-1, 0, 1], 500)
    again = {(shift, 0, repeat): differences for shift in "ab" for repeat in range(3)}
    assert margin(again) == pytest.approx(margin({("a", 0, 0): differences}))


def test_it_covers_the_truth_when_images_and_seeds_both_vary():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        chances = 0.3 + rng.uniform(-0.2, 0.2, 300) + rng.normal(0, 0.03, (4, 1))
        wins = rng.random(chances.shape) < chances
        half = margin({("iid", seed, 0): own for seed, own in enumerate(wins)})
        covered.append(abs(wins.mean() - 0.3) <= half)
    assert 0.92 <= np.mean(covered) < 1


def test_a_gain_is_the_difference_of_the_accuracies(run, learns, tmp_path):
    table = run("methods=[static, bn]", "shifts=[iid, inverse]", "repeats=2")
    scores = table.query("head == 'class'").pivot_table("accuracy", "shift", "method")
    (found,) = comparisons(Results.read([RunFolder(tmp_path / "out")]))
    bn, expected = next(g for g in found.gains if g.method == "bn"), scores["bn"] - scores["static"]
    assert (bn.overall.mean, bn.worst.mean) == pytest.approx((expected.mean(), expected.min()))
    assert expected.abs().max() > 0.02
    assert bn.worst_shift == expected.idxmin() and bn.overall.margin > 0


@pytest.mark.parametrize(
    ("gains", "finding"),
    [
        ([gain("a", 5)], "a does best on this shift: 5.0 points above static (95% interval +4.0"),
        ([gain("a", 0.5)], "No method is clearly better"),
        ([gain("o", 0.5, oracle=True)], "No method is clearly better"),
        ([gain("o", 9, oracle=True), gain("a", 0.5)], "Only an oracle is clearly better"),
        ([gain("o", 9, oracle=True), gain("a", 5)], "Oracles aside, a does best"),
    ],
)
def test_the_finding_names_what_is_clearly_better(gains, finding):
    assert Comparison("", "static", 1, gains, []).finding().startswith(finding)


def test_the_finding_names_harm_on_any_shift():
    found = Comparison("", "static", 2, [gain("a", 5, worst=-3), gain("b", 1)], [])
    assert found.finding().endswith("Worse than static on some shift: a.")


def test_a_loss_within_its_interval_is_not_called_worse():
    found = Comparison("", "static", 1, [gain("a", -5.5, margin=40.5)], [])
    assert found.finding() == "No method is clearly better than static on this shift."
    assert "↓" not in str(found.sheet())
