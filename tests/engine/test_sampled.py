"""Intervals from a few labels hold the truth whatever the guesses, and at every look."""

from itertools import combinations

import numpy as np
import pytest

from zoo.engine.scoring import betting
from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.intervals import Interval, wilson
from zoo.engine.scoring.sampled import (
    Draw,
    labels_for_accuracy,
    labels_for_gain,
    looks_random,
    running_accuracy,
    running_gain,
    sampled_accuracy,
    sampled_gain,
    sampled_recalls,
)

IMAGES = 400


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def answers(rng):
    chances = rng.beta(0.5, 0.25, IMAGES)
    return rng.random(IMAGES) < chances, chances


def width(found):
    return found.high - found.low


def test_every_look_at_two_rounds_holds_the_truth_under_guesses_that_are_backwards(rng, answers):
    hits, chances = answers
    # Claims that are ruled out stay so: the last look misses if any did.
    draws = [Draw(rng.permutation(IMAGES)[:24], IMAGES, (12, 24)) for _ in range(40)]
    found = [sampled_accuracy(hits, draw, 1 - chances) for draw in draws]
    assert np.mean([own.low <= hits.mean() <= own.high for own in found]) >= 0.85
    first = sampled_accuracy(hits, Draw(draws[0].order[:12], IMAGES, (12,)), 1 - chances)
    assert first.low <= found[0].low and found[0].high <= first.high


@pytest.mark.parametrize("truth", [0.5, 0.93])
def test_the_chance_that_any_look_at_a_stream_misses_is_under_a_tenth(truth):
    unmissed = np.ones(1)  # By the number of right answers.
    for count in range(1, 41):
        unmissed = np.convolve(unmissed, [1 - truth, truth])
        if count % 8 == 0:
            found = [running_accuracy(right, count) for right in range(count + 1)]
            unmissed *= [own.low <= truth <= own.high for own in found]
    assert 0.9 <= unmissed.sum() < 1


def test_a_planned_round_and_good_guesses_each_narrow_the_interval(rng, answers):
    hits, chances = answers
    widths = []
    for order in (rng.permutation(IMAGES)[:50] for _ in range(8)):
        planned = Draw(order, IMAGES, (50,))
        found = [
            sampled_accuracy(hits, Draw(order, IMAGES)),
            sampled_accuracy(hits, planned),
            sampled_accuracy(hits, planned, chances),
            wilson(hits[order].mean(), 50),
        ]
        widths.append(list(map(width, found)))
    unplanned, planned, guided, wilsons = np.mean(widths, 0)
    assert guided < 0.9 * planned < 0.8 * unplanned and guided < wilsons


@pytest.mark.parametrize("error", [-0.1, 0, 0.4])
def test_no_belief_makes_more_than_a_tenth_of_the_draws_miss(error, monkeypatch):
    """Over every order of 3 wrong answers among 10, with evenly spread coins."""
    monkeypatch.setattr(betting, "CLAIMS", np.linspace(0, 1, 11))
    risks = betting.split_risk(Interval(0.7 - error, 0.65 - error, 0.75 - error), 50)
    guesses, misses = np.full(10, 0.5), []
    for place, wrong in enumerate(combinations(range(10), 3)):
        y = 1.0 - np.isin(np.arange(6), wrong)
        coins = np.array([place * 0.618 % 1])
        game = betting.Game(y, guesses[:6], guesses, risks, coins)
        low, high = (betting.bound_in_rounds(g, 10, (6,)) for g in (game, game.mirrored(y)))
        misses.append(low > 0.65 or 1 - high < 0.75)  # The bounds are claims that are ruled out.
    assert 0 < np.mean(misses) <= 0.1


def test_a_right_belief_narrows_the_interval_to_well_below_wilsons(rng, answers):
    hits, chances = answers
    belief = Interval(hits.mean() + 0.03, hits.mean() - 0.07, hits.mean() + 0.13)
    draws = [Draw(rng.permutation(IMAGES)[:50], IMAGES, (50,)) for _ in range(8)]
    widths = [width(sampled_accuracy(hits, draw, chances, belief)) for draw in draws]
    assert np.mean(widths) < 0.75 * width(wilson(hits.mean(), 50))


def test_many_small_rounds_cost_little_more_than_no_plan(rng, answers):
    hits, order = answers[0], rng.permutation(IMAGES)[:150]
    in_tens = sampled_accuracy(hits, Draw(order, 10**6, tuple(range(10, 151, 10))))
    assert width(in_tens) < 1.25 * width(sampled_accuracy(hits, Draw(order, 10**6)))


def test_skipping_the_wrong_answers_does_not_raise_the_interval(rng, answers):
    hits, _ = answers
    order = rng.permutation(IMAGES)[:60]
    draw = Draw(order, IMAGES, (60,), unlabelled=order[~hits[order]])
    found = sampled_accuracy(hits, draw)
    assert len(draw) == hits[order].sum() and found.low <= hits.mean()


def test_labels_for_all_disagreements_give_the_exact_gain_and_none_give_its_limits(answers):
    before, _ = answers
    is_changed = np.arange(IMAGES) < 40
    after = before ^ (np.arange(IMAGES) < 30)
    found = sampled_gain(before, after, is_changed, Draw(np.arange(40), 40, (40,), is_changed))
    assert [found.value, found.low, found.high] == pytest.approx([after.mean() - before.mean()] * 3)
    assert sampled_gain(before, after, is_changed, Draw(np.arange(0), IMAGES)) == Gain(0, -0.1, 0.1)


def test_images_that_taught_a_model_do_not_grade_it(rng):
    order = rng.permutation(IMAGES)[:60]
    hits = np.isin(np.arange(IMAGES), order[:40])
    draw = Draw(order, IMAGES, (40, 60)).without(order[:40])
    assert (draw.rounds, draw.population) == ((20,), IMAGES - 40)
    assert sampled_accuracy(hits, draw, hits * 1.0).high < 0.2


def test_each_class_has_its_own_recall():
    labels = np.repeat(["common", "rare"], [95, 5])
    found = sampled_recalls(labels, labels == "common", Draw(np.arange(100), 1000))
    assert found["common"].low > 0.9 and found["rare"].value == 0 and found["rare"].high > 0.4


def test_a_stream_shows_harm_only_once_the_losses_are_beyond_chance():
    assert running_gain(0, 2, 10).high > 0 > running_gain(1, 15, 40).high


def test_the_labels_that_are_asked_for_about_settle_the_question(rng, answers):
    hits, chances = answers
    total = 50 + labels_for_accuracy(hits.mean(), 50, IMAGES)
    assert 50 + labels_for_accuracy(hits.mean(), 50, IMAGES, chances.var()) < total
    draws = [Draw(rng.permutation(IMAGES)[:total], IMAGES, (50, total)) for _ in range(4)]
    widths = [width(sampled_accuracy(hits, draw)) for draw in draws]
    assert np.mean(widths) == pytest.approx(0.1, 0.1)
    assert labels_for_accuracy(0.8, 50, population=100) <= 50
    total = 12 + labels_for_gain(running_gain(8, 4, 12), 1, 12)
    assert running_gain(total - total // 3, total // 3, total).low > 0
    assert labels_for_gain(Gain(0.1, 0.05, 0.2), 0.3, 20) == 0


def test_labels_of_the_doubtful_images_or_of_one_class_do_not_look_random(rng, answers):
    _, chances = answers
    classes = rng.integers(10, size=IMAGES)
    assert looks_random(rng.random(IMAGES) < 0.1, chances, classes)
    assert not looks_random(chances < np.quantile(chances, 0.1), chances, classes)
    assert not looks_random(classes == 3, chances, classes)
