from copy import deepcopy
from pathlib import Path

import pytest
import torch

from zoo import Model, Source, Target, ZooError
from zoo_builtin.backbones.cnn5 import Cnn5
from zoo_builtin.methods.few_shot.base import FewShot, loss_of
from zoo_builtin.methods.few_shot.finetune import Finetune
from zoo_builtin.methods.few_shot.flextune import Flextune
from zoo_builtin.methods.normalisation.adabn import Adabn
from zoo_unit_surprise.methods.surprise import Surprise


@pytest.fixture
def plain(split):
    torch.manual_seed(0)
    return Model(Cnn5(), 16, split.classes).eval().requires_grad_(False)


def fitted(method, model, **target):
    started = method.begin(model)
    started.fit(Target(**target))
    return started


def moved_layers(source, adapted):
    return [
        name
        for name, layer in source.layers.items()
        if any(
            not torch.equal(was, adapted.layers[name].state_dict()[key])
            for key, was in layer.state_dict().items()
        )
    ]


@pytest.mark.parametrize("layers", [("conv1",), ("conv3",), ("fc2",), ("fc1", "fc2")])
def test_finetune_on_cached_activations_equals_a_plain_loop(plain, seen_by, layers):
    data, reference = seen_by(plain), deepcopy(plain)
    trained = [p.requires_grad_() for name in layers for p in reference.layers[name].parameters()]
    steps = torch.optim.SGD(trained, 0.1, momentum=0.9)
    for _ in range(4):
        steps.zero_grad()
        loss_of(reference(data.batch.images), data.labels).backward()
        steps.step()
    method = fitted(Finetune(layers=layers, epochs=4), plain, support=data)
    torch.testing.assert_close(method.predict(data.batch), reference(data.batch.images))
    assert moved_layers(plain, method.fitted.model) == list(layers)


def test_only_the_trained_layers_statistics_follow_the_target(model, seen_by):
    for layers, moved in (("conv2", ["conv2"]), ("norm", ["conv1", "conv2", "conv3", "fc1"])):
        method = fitted(
            Finetune(layers=(layers,), epochs=2, lr=1e-3), model, support=seen_by(model)
        )
        assert moved_layers(model, method.fitted.model) == moved


def test_a_fit_stops_when_it_stalls_and_survives_divergence(plain, seen_by):
    data = seen_by(plain)
    assert fitted(Finetune(lr=1e-9, patience=3), plain, support=data).fitted.epochs == 4
    diverged = fitted(Finetune(lr=1e9), plain, support=data)
    torch.testing.assert_close(diverged.predict(data.batch), data.batch.logits)


def test_watching_validation_data_makes_an_oracle(plain, seen_by):
    data, method = seen_by(plain), Finetune(watch="validation", patience=2, layers=("fc2",))
    assert method.oracle and Flextune().oracle and not Finetune().oracle
    assert fitted(method, plain, support=data[:20], validation=data[20:]).fitted.epochs < 10


def test_an_unknown_layer_is_refused_with_the_choices(plain):
    with pytest.raises(ZooError, match=r"no layer 'conv4'\. Choose from: conv1, .*fc2, all"):
        Finetune(layers=("conv4",)).check(plain)


def test_flextune_reuses_single_layer_fits_and_keeps_the_best(plain, seen_by, monkeypatch):
    data, shared = seen_by(plain), {}
    right = {}
    for name in plain.layers:
        logits = fitted(
            Finetune(layers=(name,), epochs=9), plain, support=data, shared=shared
        ).predict(data.batch)
        right[name] = sum((logits[head].argmax(1) == data.labels[head]).sum() for head in logits)
    alone = fitted(Flextune(epochs=9), plain, support=data, validation=data)
    monkeypatch.delattr(FewShot, "run_epochs")
    reusing = fitted(Flextune(epochs=9), plain, support=data, validation=data, shared=shared)
    assert right[reusing.choice] == max(right.values()) > min(right.values())
    torch.testing.assert_close(
        reusing.predict(data.batch), alone.predict(data.batch), rtol=0, atol=0
    )


def test_adabn_takes_the_targets_statistics(model, seen_by):
    data = seen_by(model)
    inputs = model.body.conv1[0]((data.batch.images - 0.5) / 0.5)
    for target in ({"support": data}, {"stream": data.batch}):
        norm = fitted(Adabn(), model, **target).model.body.conv1[1]
        torch.testing.assert_close(norm.running_mean, inputs.mean((0, 2, 3)))
    assert Adabn().offline(0) and not Adabn().offline(5)


@pytest.fixture
def stepped(plain, seen_by):
    """A `surprise` method that has taken steps on the source images, changed by a function."""

    def stepped(change, steps=1, **options):
        data, method = seen_by(plain), Surprise(**options)
        method = method.begin(plain, method.calibrate(deepcopy(plain), Source(data, data)))
        for _ in range(steps):
            method.step(change(data.batch.images), data.labels)
        return method

    return stepped


def moved_units(plain, method):
    pairs = zip(plain.parameters(), method.model.parameters(), strict=True)
    return torch.cat([(was != now).flatten(1).any(1) for was, now in pairs if was.dim() > 1])


def test_only_surprised_units_with_calm_parents_move(plain, stepped):
    assert moved_layers(plain, stepped(lambda x: x).model) == []
    assert moved_layers(plain, stepped(lambda x: x / 4).model) == ["conv1"]
    assert moved_layers(plain, stepped(lambda x: x / 4, gates=()).model) == list(plain.layers)


def test_with_every_gate_open_it_is_sgd(plain, stepped, seen_by):
    ruled = stepped(lambda x: x, steps=3, alpha=-1, beta=99, lr=0.01)
    sgd = fitted(Finetune(epochs=3), plain, support=seen_by(plain))
    torch.testing.assert_close(ruled.model.state_dict(), sgd.fitted.model.state_dict())


def test_a_closed_unit_does_not_coast_on_its_momentum(plain, stepped, seen_by):
    method, data = stepped(lambda x: x / 4), seen_by(plain)
    layer = method.model.body.conv1[0]
    before = [t.clone() for t in (layer.weight, layer.bias, method.momentum[layer.weight])]
    gates = {name: torch.ones(len(units)) for name, units in method.units.items()}
    gates["body.conv1.0"][::2] = 0
    method._thresholds = lambda seen: gates
    method.step(data.batch.images, data.labels)
    for was, now in zip(
        before, (layer.weight, layer.bias, method.momentum[layer.weight]), strict=True
    ):
        assert torch.equal(was[::2], now[::2]) and not torch.equal(was[1::2], now[1::2])


def test_surprise_leaves_batch_statistics_alone(model, seen_by):
    data, method = seen_by(model), Surprise(alpha=-1, beta=99, epochs=2, lr=1e-3)
    method = method.begin(model, method.calibrate(deepcopy(model), Source(data, data)))
    method.fit(Target(support=data))
    assert moved_layers(model, method.model) == list(model.layers)
    torch.testing.assert_close(dict(method.model.named_buffers()), dict(model.named_buffers()))


def test_habituation_frees_the_children(plain, stepped):
    assert moved_layers(plain, stepped(lambda x: x / 4, 2, lr=1e-3).model) == ["conv1"]
    assert "conv2" in moved_layers(plain, stepped(lambda x: x / 4, 2, lr=1e-3, habituation=1).model)


def test_soft_thresholds_scale_the_step(plain, stepped):
    def bias_change(**options):
        method = stepped(lambda x: x / 4, **options)
        return method.model.body.conv1[0].bias - plain.body.conv1[0].bias

    torch.testing.assert_close(
        bias_change(softness=1e6), bias_change(alpha=-1) / 4, atol=1e-7, rtol=0.01
    )


def test_each_ranked_gate_passes_its_own_share(plain, stepped):
    chosen = [
        moved_units(plain, stepped(lambda x: x / 4, gates=("parents", gate), share=0.25))
        for gate in ("gradient", "importance", "uncertainty")
    ]
    assert all(14 <= units.sum() <= 17 and not units[64:].any() for units in chosen)
    assert len({tuple(units.tolist()) for units in chosen}) == 3


def test_a_few_shot_run_records_forgetting_and_draws_the_papers_figures(run):
    brief = (f"{{use: {name}, epochs: 2}}" for name in ("finetune", "flextune", "surprise"))
    methods = f"methods=[static, adabn_map, {', '.join(brief)}]"
    shifts = "shifts=[stripe, {use: new_classes, classes: [40, 41]}]"
    table = run("holdout=unseen_classes", shifts, methods, "shots={sweep: [1, 2]}")
    assert set(table["method"][table["oracle"]]) == {"flextune"}
    assert table.query("method != 'static'")["source_accuracy"].notna().all()
    page = Path("out/report.html").read_text()
    for caption, count in {
        "Surprise map": 2,
        "Histograms": 4,
        "Patches": 4,
        "Class accuracy against shots": 1,
        "Samples": 1,
    }.items():
        assert page.count(f"<figcaption>{caption}") == count
    assert "<figcaption>Distance moved" in page and "clean source classes" in page
