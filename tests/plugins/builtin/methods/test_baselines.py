from copy import deepcopy

import pytest
import torch
from torch import nn

from zoo import Model
from zoo_builtin.backbones.timm_model import Timm
from zoo_builtin.methods.normalisation.bn import Bn
from zoo_builtin.methods.online.tent import Tent
from zoo_builtin.methods.static import Static


def in_batch_mode(model):
    model = deepcopy(model)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.training = True
    return model


def test_static_is_the_model(model, stream, seen_by):
    torch.testing.assert_close(stream(Static(), model), model(seen_by(model).batch.images)["class"])


def test_bn_uses_each_batchs_statistics_and_keeps_the_sources(model, seen_by):
    batch, method = seen_by(model).batch, Bn().begin(model)
    for part in batch.split(20):
        torch.testing.assert_close(method.predict(part), in_batch_mode(model)(part.images))
    torch.testing.assert_close(method.model.state_dict(), model.state_dict())


def test_bn_keeps_timms_fused_activations(split, seen_by):
    model = Model(Timm(model="test_efficientnet", pretrained=False), 16, split.classes).eval()
    batch = seen_by(model).batch
    torch.testing.assert_close(Bn().begin(model).predict(batch), in_batch_mode(model)(batch.images))


def test_tent_predicts_and_then_steps_on_the_summed_entropy(model, stream, seen_by):
    plain = in_batch_mode(model).requires_grad_()
    norms = [m for m in plain.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
    steps = torch.optim.SGD([p for norm in norms for p in norm.parameters()], 0.5, momentum=0.9)
    expected = []
    for batch in seen_by(model).batch.split(10):
        logits = plain(batch.images)
        expected.append(logits["class"].detach())
        steps.zero_grad()
        sum(
            torch.distributions.Categorical(logits=z).entropy().mean() for z in logits.values()
        ).backward()
        steps.step()
    adapted, unadapted = (stream(method, model, (10, 20, 30)) for method in (Tent(lr=0.5), Bn()))
    torch.testing.assert_close(adapted, torch.cat(expected), atol=1e-4, rtol=0)
    assert torch.equal(adapted[:10], unadapted[:10]) and not torch.allclose(adapted, unadapted)


@pytest.mark.parametrize("method", [Bn(), Tent(lr=0.1), Tent(optimizer="adam")])
def test_batches_of_one_work_and_nothing_outlasts_a_cell(method, model, stream):
    before = deepcopy(model.state_dict())
    first, again = (stream(method, model, (1, 2, 39)) for _ in range(2))
    assert first.isfinite().all() and torch.equal(first, again)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
