import pytest
import torch
from torch.nn.functional import one_hot

from zoo_builtin.stats.runs import given_runs


def beliefs_about(labels):
    """Calibrated, and right on about 7 in 10."""
    noise = torch.randn(len(labels), 10, generator=torch.Generator().manual_seed(0))
    return (2 * (2 * one_hot(labels, 10) + noise)).softmax(1)


@pytest.mark.parametrize("run", [5, 30])
def test_runs_grade_answers_that_the_single_images_cannot(run):
    labels = torch.arange(300) // run % 10
    alone = beliefs_about(labels)
    beliefs, stickiness = given_runs(alone)
    assert 1 / (1 - stickiness) == pytest.approx(run, rel=0.6)
    for answers in (alone.argmax(1), beliefs.argmax(1)):
        believed = beliefs.gather(1, answers[:, None]).mean()
        assert abs(believed - (answers == labels).float().mean()) < 0.06
    assert (beliefs.argmax(1) == labels).float().mean() > 0.85


def test_a_random_order_and_a_collapse_onto_one_answer_are_no_runs():
    labels = torch.randint(10, (300,), generator=torch.Generator().manual_seed(1))
    alone = beliefs_about(labels)
    for beliefs in (alone, (alone.log() + 12 * one_hot(torch.tensor(0), 10)).softmax(1)):
        found, stickiness = given_runs(beliefs)
        assert stickiness == 0 and found.equal(beliefs)
