"""The verdict, on made-up answers."""

from types import SimpleNamespace

import numpy as np
import pytest

from zoo import Report
from zoo.engine.scoring.gain import Gain
from zoo.field.adaptation import _has_fallen
from zoo.field.verdict import judge_taught, judge_unlabelled, pooled_gain

TRUTH = np.repeat([0, 1], [190, 10])


def seen(wrong, labelled=(), taught=()):
    """A model that errs on these of 200 images, of which the last 10 are a rare class."""
    places = np.arange(200)
    answers = np.where(np.isin(places, wrong), 1 - TRUTH, TRUTH)
    outputs = np.where(np.isin(places, labelled), TRUTH, -1)
    target = SimpleNamespace(
        distinct=places,
        scenes=places,
        labels=np.where(outputs < 0, "", "given"),
        outputs=lambda model: outputs,
    )
    return SimpleNamespace(
        target=target,
        model=SimpleNamespace(classes={"class": ["common", "rare"]}),
        answers=answers,
        hits=answers == outputs,
        is_taught=np.isin(places, taught),
    )


def estimate(gain, margin, recalls=(0, 0)):
    ends = {"gain_low": gain - margin, "gain_high": gain + margin}
    return Report(explanation="", gain=gain, **ends, recall_gains=np.array(recalls, float))


@pytest.mark.parametrize(
    ("report", "is_better"),
    [
        (estimate(0.03, 0.05), True),
        (estimate(0.03, 0.2), False),
        (estimate(0.005, 0.001), False),
        (estimate(0.1, 0.05, (0.12, -0.3)), False),
        (estimate(0.1, 0.05, (0.1, np.nan)), True),
    ],
    ids=["clear", "wide", "tiny", "rare class lost", "one class present"],
)
def test_an_estimate_counts_by_its_width_and_by_each_class(report, is_better):
    assert judge_unlabelled(seen(range(50)), seen(()), report).is_better is is_better


def test_with_no_evidence_the_model_is_kept_and_the_reason_is_given():
    report = Report(explanation="", cannot_tell="There are too few images.")
    verdict = judge_unlabelled(seen(range(50)), seen(()), report)
    assert not (verdict.is_better or verdict.is_informed) and "too few images" in verdict.reason


@pytest.mark.parametrize(("lost", "is_better"), [(3, True), (7, False)])
def test_labels_undo_a_clear_estimate_only_by_showing_a_loss(lost, is_better):
    some, report = [0, 1, *range(50, 50 + lost)], estimate(0.07, 0.13, (0.2, 0.2))
    old, new = seen(range(50), some), seen(range(50, 60), some)
    assert judge_unlabelled(old, new, report).is_better is is_better


def test_labels_overrule_an_estimate_either_way_unless_they_trained_the_model():
    some = range(0, 50, 4)
    good, bad = seen((), some), seen(range(50), some)
    assert not judge_unlabelled(good, bad, estimate(0.2, 0.02)).is_better
    assert judge_unlabelled(bad, good, estimate(-0.2, 0.02)).is_better
    assert not judge_unlabelled(seen(range(50), some, some), seen((), some, some), None).is_informed


def test_labels_that_agree_with_an_estimate_narrow_it():
    guess = Gain(0.1, -0.05, 0.25)
    assert pooled_gain(0.3, guess, np.zeros(0)) == guess
    assert pooled_gain(0.3, guess, np.array([1, 1, 1, 0, 1, -1, 1, 1])).low > 0


@pytest.mark.parametrize(
    ("wrong", "is_better"),
    [((), True), ([100], True), ([100, 101], False), (range(40), False)],
    ids=["learned", "one check lost", "two lost", "nothing learned"],
)
def test_a_taught_model_stands_unless_held_out_labels_show_harm(wrong, is_better):
    labelled, taught = [*range(10), *range(100, 105)], range(10)
    old, new = seen(range(40), labelled), seen(wrong, labelled, taught)
    assert judge_taught(old, new).is_better is is_better


def test_a_gain_in_accuracy_does_not_buy_the_rare_class():
    everything = range(200)
    old, new = seen(range(30), everything), seen(range(194, 200), everything, range(10))
    verdict = judge_taught(old, new)
    assert not verdict.is_better and "rarer classes" in verdict.reason


@pytest.mark.parametrize(("answered", "is_named"), [(2, False), (30, True)])
def test_an_estimated_fall_in_recall_is_named_only_for_a_class_of_many_images(answered, is_named):
    assert _has_fallen({"labelled": 0, "estimated_recall_gain": -0.5}, answered) is is_named
