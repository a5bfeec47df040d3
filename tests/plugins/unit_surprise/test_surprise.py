from copy import deepcopy
from pathlib import Path

import pytest
import torch

from zoo import Source, Target
from zoo_builtin.methods.few_shot.finetune import Finetune
from zoo_unit_surprise.methods.surprise import Surprise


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


def test_only_surprised_units_with_calm_parents_move(moved_layers, plain, stepped):
    assert moved_layers(plain, stepped(lambda x: x).model) == []
    assert moved_layers(plain, stepped(lambda x: x / 4).model) == ["conv1"]
    assert moved_layers(plain, stepped(lambda x: x / 4, gates=()).model) == list(plain.layers)


def test_with_every_gate_open_it_is_sgd(fitted, plain, stepped, seen_by):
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


def test_surprise_leaves_batch_statistics_alone(moved_layers, model, seen_by):
    data, method = seen_by(model), Surprise(alpha=-1, beta=99, epochs=2, lr=1e-3)
    method = method.begin(model, method.calibrate(deepcopy(model), Source(data, data)))
    method.fit(Target(support=data))
    assert moved_layers(model, method.model) == list(model.layers)
    torch.testing.assert_close(dict(method.model.named_buffers()), dict(model.named_buffers()))


def test_habituation_frees_the_children(moved_layers, plain, stepped):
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


def test_a_few_shot_run_records_forgetting_and_draws_the_papers_figures(run, charts):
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
        assert page.count(f"<h3>{caption}") == count
    assert "<h3>Distance moved" in page and "clean source classes" in page
