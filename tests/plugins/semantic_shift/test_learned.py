from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn

from zoo import Training
from zoo_builtin.methods.normalisation.bn import Bn
from zoo_builtin.methods.static import Static
from zoo_builtin.shifts.class_shift import ClassShift
from zoo_semantic_shift.methods.arm_bn import ArmBn
from zoo_semantic_shift.methods.arm_cml import ArmCml
from zoo_semantic_shift.methods.hebb import Hebb, HebbianLayer
from zoo_semantic_shift.methods.lstm import STREAMS, Lstm
from zoo_semantic_shift.methods.ttt import Ttt, rotate

RECURRENT = [
    Lstm(),
    Lstm(init="paper"),
    Hebb(rate=0.2, reset_every=7),
    Hebb(reset_every=5, resets="together"),
    Hebb(init="paper"),
]


@pytest.fixture
def extended(model, seen_by):
    """The model as a method's training begins; `shaken`, as if that had changed every weight."""

    def extended(method, shaken=False):
        torch.manual_seed(0)
        own, phase = deepcopy(model), method.training(Training())[1]
        phase.extend(own)
        phase.initialise(own.eval(), seen_by(model))
        own.requires_grad_(False)
        for parameter in own.parameters() if shaken else ():
            parameter += 0.03 * torch.randn_like(parameter)
        return own

    return extended


@pytest.mark.parametrize("method", RECURRENT)
def test_a_prediction_depends_on_earlier_images_and_not_on_later_ones(method, extended, stream):
    model = extended(method, shaken=True)
    usual = stream(method, model)
    for place in (2, 15, 21):
        order = np.arange(40)
        order[place] = 0
        changed = stream(method, model, order=order)
        assert torch.equal(changed[:place], usual[:place])
        assert not torch.equal(changed[place + 1], usual[place + 1])


@pytest.mark.parametrize("method", RECURRENT)
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(cuts=st.sets(st.integers(1, 39), min_size=1))
def test_predictions_do_not_depend_on_where_batches_are_cut(method, extended, stream, cuts):
    model = extended(method, shaken=True)
    whole = stream(method, model, ())
    torch.testing.assert_close(stream(method, model, sorted(cuts)), whole, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", [Lstm, Hebb])
def test_without_memory_the_order_does_not_matter(kind, extended, stream):
    model, backwards = extended(kind(), shaken=True), np.arange(40)[::-1].copy()
    for memory in (False, True):
        method = kind(memory=memory)
        same = torch.allclose(stream(method, model, order=backwards).flip(0), stream(method, model))
        assert same != memory


@pytest.mark.parametrize("method", [Lstm(), Lstm(init="random"), ArmCml(width=4)])
def test_training_starts_from_the_static_model(method, model, extended, stream):
    torch.testing.assert_close(stream(method, extended(method)), stream(Static(), model))


def test_the_lstm_starts_with_units_that_track_their_labels(extended, seen_by):
    model = extended(Lstm())
    data = seen_by(model)
    for label in range(5):
        features = data.batch.features[data.labels["class"] == label].repeat(5, 1)
        assert model.neck.lstm(features - model.neck.centre)[0][-1, :5].argmax() == label


def test_tuning_starts_by_trusting_a_tracker_that_is_wired_anew(extended, seen_by):
    method = Lstm(tune=ClassShift())
    model, tuning = extended(method, shaken=True), method.training(Training())[2]
    data = seen_by(model)
    features = data.batch.features[data.labels["class"] == 2].repeat(5, 1)
    before = model.classify(features)["class"].log_softmax(1)[-1, 2]
    tuning.initialise(model, data)
    model.reset_state()
    assert model.classify(features)["class"].log_softmax(1)[-1, 2] > before + 0.3


@pytest.mark.parametrize("count", [3, 40])
def test_a_random_lstm_is_tuned_on_streams_side_by_side(count, extended, seen_by):
    method = Lstm(init="random", tune=ClassShift())
    model, tuning = extended(method), method.training(Training())[2]
    data = seen_by(model)[:count]
    tuning.initialise(model, data)
    tuning.loss(model.requires_grad_(), data.batch.features, data.labels).backward()
    assert tuning.frozen and model.neck.state[0].shape[1] == STREAMS
    assert model.neck.lstm.weight_ih_l0.grad.abs().sum() > 0


def test_the_papers_forms_have_none_of_the_aids(model, extended):
    lstm = Lstm(init="paper", tune=ClassShift())
    own, tuning = extended(lstm), lstm.training(Training())[2]
    assert list(own.neck.children()) == [own.neck.lstm] and not tuning.frozen
    assert len(tuning.parameter_groups(own.requires_grad_())) == 1
    start = extended(Hebb(init="paper")).heads["class"][0].settled
    assert torch.cosine_similarity(start, model.heads["class"].weight).abs().max() < 0.5


def test_hebbian_weights_settle_on_the_replaced_layer_from_anywhere():
    torch.manual_seed(0)
    linear, features = nn.Linear(32, 6), torch.rand(900, 32)
    layer = HebbianLayer(linear, rate=0.02, period=500, staggered=False).requires_grad_(False)
    layer.settle_on(features)
    errors = (layer(features) - linear(features)).abs().mean(1)
    assert errors[:499].mean() < 0.03 and errors[800:].mean() < 0.03
    assert errors[499] > 0.15  # All neurons were just reset.


def test_resets_are_staggered_and_each_neuron_keeps_its_period():
    resets = HebbianLayer(nn.Linear(4, 30), 0.1, period=10, staggered=True)._slots(50) >= 0
    assert resets.sum(1).tolist() == [3] * 50
    assert torch.equal(resets[:40], resets[10:])


def test_arm_cml_predicts_from_the_whole_batch(extended, stream):
    model = extended(ArmCml(width=4), shaken=True)
    alone, together = (stream(ArmCml(), model, cuts) for cuts in ((1,), ()))
    assert not torch.allclose(alone[0], together[0])
    images = torch.rand(5, 3, 16, 16)
    context = model.body.context(images).mean(0).expand(5, -1, -1, -1)
    torch.testing.assert_close(model.body(images), model.body.body(torch.cat([images, context], 1)))


def test_arm_bn_normalises_by_the_batch_even_when_evaluating(model, extended, stream):
    assert torch.equal(stream(ArmBn(), extended(ArmBn())), stream(Bn(), model))


def test_rotations_match_their_labels():
    images = torch.rand(30, 3, 4, 4)
    turned, turns = rotate(images)
    assert set(turns.tolist()) == {0, 1, 2, 3}
    for before, after, count in zip(images, turned, turns.tolist(), strict=True):
        assert torch.equal(after.rot90(-count, (1, 2)), before)


def test_ttt_moves_only_the_backbone_and_predicts_afterwards(extended, seen_by):
    model = extended(Ttt())
    batch, method = seen_by(model).batch, Ttt(lr=0.1).begin(model)
    torch.testing.assert_close(method.predict(batch), method.model(batch.images))
    after = method.model.state_dict()
    moved = {name for name, was in model.state_dict().items() if not torch.equal(was, after[name])}
    assert moved == {f"body.{name}" for name, _ in model.body.named_parameters()}


def test_they_all_learn_end_to_end_or_frozen_and_are_tuned(run, learns, own_cache):
    options = "epochs: 1, tune_epochs: 1, tune: {use: class_shift, tasks: 3}"
    methods = [f"{{use: {name}, {options}}}" for name in ("arm_bn", "arm_cml", "lstm", "hebb")]
    methods += [f"{{use: lstm, name: cold, frozen: true, {options}}}", "{use: ttt, epochs: 1}"]
    table = run(f"methods=[{', '.join(methods)}]", "methods.arm_cml.width=4")
    assert (table.query("head == 'class'")["accuracy"] > 0.6).all()
    assert list(table["status"]) == ["ok"] * 18
    stems = [
        next(tensor for name, tensor in load_file(path).items() if "conv1.0.weight" in name)
        for path in own_cache.glob("models/*/model.safetensors")
    ]
    # Of 12 models, only the two frozen ones keep the source's first layer.
    assert (len(stems), len({stem.numpy().tobytes() for stem in stems})) == (12, 10)
