"""Gains, their intervals, and the finding."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from zoo.bench.report.findings import of_setting, of_settings
from zoo.bench.report.gains import Comparison, Gain, comparisons
from zoo.bench.report.intervals import Estimate, accuracy, difference
from zoo.bench.report.results import Results
from zoo.bench.report.settings import Access
from zoo.bench.store import RunFolder


def by_draw(values):
    """From a {(shift, seed, repeat): a value for each image}."""
    return {("", *draw): pd.Series(own, dtype=float) for draw, own in values.items()}


def margin(differences):
    found = difference(by_draw(differences))
    return (found.high - found.low) / 2


def gain(method, points, *, worst=None, margin=1, oracle=False):
    overall, least = (
        Estimate(*np.array([own, own - margin, own + margin]) / 100)
        for own in (points, worst or points)
    )
    seen, right = Access.LABELS if oracle else Access.NO_SOURCE, Estimate(0.5, 0.4, 0.6)
    return Gain(method, seen, right, overall, least, "fog", least.is_worse, 1, 1, oracle)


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
        draws = by_draw({("iid", seed, 0): own for seed, own in enumerate(wins)})
        covered.append([one.low <= 0.3 <= one.high for one in (difference(draws), accuracy(draws))])
    assert all(0.92 <= share < 1 for share in np.mean(covered, axis=0))


def test_a_gain_is_the_difference_of_the_accuracies(run, learns, tmp_path):
    table = run("methods=[static, bn]", "shifts=[iid, inverse]", "repeats=2")
    scores = table.query("head == 'class'").pivot_table("accuracy", "shift", "method")
    (found,) = comparisons(Results.read([RunFolder(tmp_path / "out")]))
    bn, expected = next(g for g in found.gains if g.method == "bn"), scores["bn"] - scores["static"]
    assert (bn.overall.mean, bn.worst.mean) == pytest.approx((expected.mean(), expected.min()))
    assert expected.abs().max() > 0.02
    assert bn.worst_shift == expected.idxmin() and bn.overall.low < bn.overall.high


@pytest.mark.parametrize(
    ("gains", "finding"),
    [
        ([gain("a", 5)], "a does best on this stream: 5.0 points above static."),
        ([gain("a", 0.5)], "No method is clearly better"),
        ([gain("o", 0.5, oracle=True)], "No method is clearly better"),
        ([gain("o", 9, oracle=True), gain("a", 0.5)], "Only an oracle is clearly better"),
        ([gain("o", 9, oracle=True), gain("a", 5)], "Oracles aside, a does best"),
    ],
)
def test_the_finding_names_what_is_clearly_better(gains, finding):
    assert of_setting(Comparison("", "static", 1, gains)).sentence.startswith(finding)


def test_the_finding_names_harm_on_any_shift():
    found = Comparison("", "static", 2, [gain("a", 5, worst=-3), gain("b", 1)], [])
    assert of_setting(found).certainty.endswith("Worse than static on some shift: a.")


def test_a_loss_within_its_interval_is_not_called_worse():
    found = Comparison("", "static", 1, [gain("a", -5.5, margin=40.5)], [])
    assert of_setting(found).sentence == "No method is clearly better than static on this stream."
    assert of_setting(found).certainty.startswith(
        "The gain of a has a 95% interval of -46.0 to +35.0"
    )
    assert "↓" not in str(found.sheet())


def test_an_accuracy_of_one_draw_has_wilsons_interval():
    for right in (0, 3, 100, 200):
        found = accuracy(by_draw({("iid", 0, 0): np.arange(200) < right}))
        wilson = stats.binomtest(right, 200).proportion_ci(method="wilson")
        assert (found.low, found.high) == pytest.approx(wilson, abs=1e-3)


@given(st.lists(st.lists(st.sampled_from([-1, 0, 1]), min_size=1, max_size=6), min_size=1))
def test_an_interval_holds_its_mean_and_only_possible_values(seeds):
    values = by_draw({("iid", seed, 0): own for seed, own in enumerate(seeds)})
    hits = {draw: own.abs() for draw, own in values.items()}
    for found, least in ((difference(values), -1), (accuracy(hits), 0)):
        assert least <= found.low <= found.mean + 1e-9 and found.mean - 1e-9 <= found.high <= 1


@pytest.mark.parametrize(
    ("second", "sentence"),
    [
        ([gain("a", 5), gain("b", 3)], "a does best in both settings."),
        ([gain("b", 5), gain("a", 3)], "a and b clearly beat the baseline in both settings."),
        ([gain("b", 5), gain("a", 0.5)], "b clearly beats the baseline in both settings."),
        ([gain("c", 5)], "No method clearly beats the baseline in more than 1 of the 2 settings."),
    ],
)
def test_several_settings_have_one_finding(second, sentence):
    both = [Comparison("", "static", 1, gains) for gains in ([gain("a", 5), gain("b", 3)], second)]
    assert of_settings(both).sentence == sentence
