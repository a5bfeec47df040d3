from copy import deepcopy

import numpy as np
import pytest
import torch

from zoo import Model, Outcome, Source, Target
from zoo_builtin.backbones.cnn5 import Cnn5
from zoo_builtin.nn.units import units_of
from zoo_unit_surprise.methods.learned_rule.descent import descend, unit_lengths
from zoo_unit_surprise.methods.learned_rule.episodes import appearance_episode, withheld_episode
from zoo_unit_surprise.methods.learned_rule.inputs import INPUTS
from zoo_unit_surprise.methods.learned_rule.meta_training import _bands, _search
from zoo_unit_surprise.methods.learned_rule.method import LearnedRule
from zoo_unit_surprise.methods.learned_rule.rule import Rule


@pytest.fixture
def source(model, seen_by):
    return Source(seen_by(model), seen_by(model))


def test_a_step_is_a_share_of_the_units_length_and_others_stay(model, source):
    units, before = units_of(model), deepcopy(model)
    first = next(iter(units))
    steps = torch.tensor([0.0, 0.1]).repeat(32)
    descend(units, {first: steps}, appearance_episode(model, source).support, 1, 16)
    for name, old in units_of(before).items():
        pairs = zip(units[name].parameters(), old.parameters(), strict=True)
        moved = unit_lengths([now - was for now, was in pairs]) / unit_lengths(old.parameters())
        torch.testing.assert_close(moved, steps if name == first else 0 * moved, atol=1e-4, rtol=0)


def test_withheld_classes_lose_their_outputs_and_move_to_untrained_ones(split, seen_by):
    model = Model(Cnn5(), 16, split.classes | {"class": "abcdefghij"}).eval()
    episode = withheld_episode(model, Source(seen_by(model), seen_by(model)))
    images, labels = episode.query
    assert set(labels["class"].tolist()) == {5, 6, 7, 8, 9}
    assert episode.support.classify(images)["class"][:, :5].max() < -1000


def test_without_spare_outputs_they_move_to_those_of_other_classes(model, source):
    episode = withheld_episode(model, source)
    images, labels = episode.query
    logits = episode.support.classify(images)["class"]
    assert (logits[0] < -1000).sum() == len(labels["class"].unique()) == 2
    assert logits[0, labels["class"]].min() > -1000


def test_the_search_finds_the_layer_its_step_and_the_units_that_matter():
    gradients = dict.fromkeys("abcde", torch.tensor([1.0, 1, 9]))

    def loss_after(steps):
        return abs(steps["d"][2].item() - 0.3) if "d" in steps else 1

    best = _search(gradients, loss_after)
    assert list(best) == ["d"] and best["d"].tolist() == pytest.approx([0, 0, 0.3])


@pytest.mark.parametrize("count", [1, 2, 3, 5, 21])
def test_each_layer_is_in_one_band(count):
    bands = _bands(layers := [f"layer{k}" for k in range(count)])
    assert [name for band in bands for name in band] == layers and len(bands) == min(count, 5)


def test_the_rule_learns_from_the_inputs_that_it_is_given_and_no_others():
    torch.manual_seed(0)
    inputs = 4 * torch.rand(20_000, len(INPUTS)) - 2
    surprise = inputs[:, INPUTS.index("surprise")]
    ratios = []
    for known in (("surprise", "depth"), ("depth",)):
        steps = Rule(known).learn(inputs, 0.2 * (surprise > 0))(inputs)
        ratios.append(steps[surprise > 0.5].mean() / steps[surprise < -0.5].mean())
    assert ratios[0] > 100 and ratios[1] < 1.2


def test_meta_training_leaves_the_model_alone_and_a_fit_can_be_drawn(model, source):
    options, own = LearnedRule(episodes=2, updates=2), deepcopy(model)
    method = options.begin(model, options.calibrate(own, source))
    torch.testing.assert_close(own.state_dict(), model.state_dict(), rtol=0, atol=0)
    method.fit(Target(support=source.train))
    arrays = method.arrays()
    assert arrays["inputs/conv1"].shape == (64, 5) and np.abs(arrays["inputs/conv1"]).max() <= 2.001
    assert not torch.equal(
        method.predict(source.train.batch)["class"], source.train.batch.logits["class"]
    )
    _, figure = next(LearnedRule.figures([Outcome("fog", "low", arrays)]))
    assert [axes.get_xlabel() for axes in figure.axes[:5]] == list(INPUTS)
