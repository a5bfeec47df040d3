"""Every built-in under bfloat16 autocast, the default on recent GPUs, against float32."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.utils._pytree import tree_leaves

import zoo
from zoo import Method, Monitor
from zoo.core import registry
from zoo.core.device import seeded
from zoo.data.tensor_files import weights_digest
from zoo.engine.preparation import parse_component
from zoo.engine.steps import adapts_online
from zoo.testing.devices import compare_method, compare_monitor
from zoo.testing.trial import Trial
from zoo_builtin.backbones.cnn5 import Cnn5
from zoo_builtin.backbones.cnn5_bn import Cnn5Bn
from zoo_builtin.nn.moments import class_moments, correctable_layers

CPU = torch.device("cpu")
EAGER = {
    **dict.fromkeys(("eata", "rdumb"), "margin: 1, similarity: 1.1"),
    "sar": "margin: 1, collapse: 0",
    "deyo": "margin: 1, difference: -1",
}
"""These learn only from confident predictions, of which the bench's model may make none."""


def names(kind):
    own = (entry for entry in registry.entries() if entry.package == registry.DISTRIBUTION)
    return [entry.name for entry in own if entry.kind == kind]


@pytest.mark.parametrize("name", names("method"))
def test_a_method_adapts_as_in_float32_and_keeps_its_state_in_float32(name):
    method = parse_component(Method, f"{{use: {name}, {EAGER.get(name, '')}}}", "")
    with seeded(0, CPU):
        assert compare_method(method, "cpu", "bfloat16").is_small
        trial = Trial(method, "cpu", "bfloat16")
        logits = trial.logits(session := trial.session())["class"]
    state = [logits, trial.calibration, session.state() if adapts_online(method) else None]
    tensors = [t for t in tree_leaves(state) if isinstance(t, torch.Tensor)]
    assert not [t for t in tensors if t.dtype in (torch.bfloat16, torch.float16)]
    if getattr(method, "memory", None) is True:  # Its model adapts by itself, unless this is off.
        forgetful = trial.session(replace(trial.options, memory=False))
        assert not torch.allclose(logits, trial.logits(forgetful)["class"], atol=1e-3)
    elif name != "static":
        assert not torch.equal(logits, trial.source.model(trial.stream.images)["class"])
    if hasattr(session.method, "trained"):
        assert weights_digest(session.method.model) != weights_digest(trial.source.model)
        assert any(t.any() for t in tree_leaves(list(session.method.steps.state.values())))
    if name == "auto":
        assert "appearance" in session.method.explain()


@pytest.mark.parametrize("name", names("monitor"))
def test_a_monitor_reports_as_in_float32(name):
    assert compare_monitor(parse_component(Monitor, name, ""), "cpu", "bfloat16").is_small


@pytest.mark.parametrize("backbone", [Cnn5, Cnn5Bn])
def test_source_variances_are_not_summed_in_bfloat16(backbone):
    source, variances = Trial(parse_component(Method, "static", "")).data.train, []
    for precision in ("float32", "bfloat16"):
        torch.manual_seed(0)
        model = zoo.Model(backbone(precision=precision), 16, {"class": "abcdef"}).eval()
        moments = class_moments(
            model, source, lambda part, m=model: m(part.batch.images), correctable_layers(model)
        )
        mean, square = next(iter(moments.values()))
        variances.append(square - mean.square())
    torch.testing.assert_close(*variances, rtol=0.02, atol=0)


def test_a_backbone_sees_each_step_under_a_callers_autocast():
    model = zoo.Model(Cnn5Bn(precision="bfloat16"), 16, {"class": "abc"}).eval()
    images, answers = torch.rand(8, 3, 16, 16), []
    for is_on in (False, True):
        adapter = zoo.Adapter(model, method="{use: cotta, augmentations: 1, lr: 0.1}", device="cpu")
        with torch.autocast("cpu", torch.bfloat16, enabled=is_on):
            answers.append([adapter(images) for _ in range(3)])
    torch.testing.assert_close(*answers, rtol=0, atol=0)
    with seeded(0, CPU):
        before = model(images)["class"]
        next(model.body.parameters()).detach().neg_()
        assert not torch.equal(before, model(images)["class"])


def test_a_model_with_bfloat16_weights_adapts_in_float32(tmp_path):
    halved = zoo.Model(Cnn5Bn(), 16, {"class": "abc"}).eval().bfloat16()
    images = torch.rand(8, 3, 16, 16)
    first, second = (
        zoo.Adapter(model, method="tent", device="cpu")
        for model in (halved, deepcopy(halved).float())
    )
    torch.testing.assert_close(first(images), second(images))
    first.save(tmp_path / "state.pt")
    first.load(tmp_path / "state.pt")
