from copy import deepcopy

import pytest
import torch

from zoo import ZooError
from zoo_builtin.methods.few_shot.base import FewShot, loss_of
from zoo_builtin.methods.few_shot.finetune import Finetune
from zoo_builtin.methods.few_shot.flextune import Flextune
from zoo_builtin.methods.normalisation.adabn import Adabn


@pytest.mark.parametrize("layers", [("conv1",), ("conv3",), ("fc2",), ("fc1", "fc2")])
def test_finetune_on_cached_activations_equals_a_plain_loop(
    fitted, moved_layers, plain, seen_by, layers
):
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


def test_only_the_trained_layers_statistics_follow_the_target(fitted, moved_layers, model, seen_by):
    for layers, moved in (("conv2", ["conv2"]), ("norm", ["conv1", "conv2", "conv3", "fc1"])):
        method = fitted(
            Finetune(layers=(layers,), epochs=2, lr=1e-3), model, support=seen_by(model)
        )
        assert moved_layers(model, method.fitted.model) == moved


def test_a_fit_stops_when_it_stalls_and_survives_divergence(fitted, plain, seen_by):
    data = seen_by(plain)
    assert fitted(Finetune(lr=1e-9, patience=3), plain, support=data).fitted.epochs == 4
    diverged = fitted(Finetune(lr=1e9), plain, support=data)
    torch.testing.assert_close(diverged.predict(data.batch), data.batch.logits)


def test_watching_validation_data_makes_an_oracle(fitted, plain, seen_by):
    data, method = seen_by(plain), Finetune(watch="validation", patience=2, layers=("fc2",))
    assert method.oracle and Flextune().oracle and not Finetune().oracle
    assert fitted(method, plain, support=data[:20], validation=data[20:]).fitted.epochs < 10


def test_an_unknown_layer_is_refused_with_the_choices(plain):
    with pytest.raises(ZooError, match=r"no layer 'conv4'\. Choose from: conv1, .*fc2, all"):
        Finetune(layers=("conv4",)).check(plain)


def test_flextune_reuses_single_layer_fits_and_keeps_the_best(fitted, plain, seen_by, monkeypatch):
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


def test_adabn_takes_the_targets_statistics(fitted, model, seen_by):
    data = seen_by(model)
    inputs = model.body.conv1[0]((data.batch.images - 0.5) / 0.5)
    for target in ({"support": data}, {"stream": data.batch}):
        norm = fitted(Adabn(), model, **target).model.body.conv1[1]
        torch.testing.assert_close(norm.running_mean, inputs.mean((0, 2, 3)))
    assert Adabn().offline(0) and not Adabn().offline(5)
