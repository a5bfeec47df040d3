import zoo
from zoo.models.fast_layers.convolution import FastConv2d


def fast_layers(model):
    return [m for m in model.modules() if type(m).__module__.startswith("zoo.models.fast_layers")]


def test_a_run_uses_fast_layers_and_hands_back_none(run, monkeypatch):
    calls, forward = [], FastConv2d.forward
    monkeypatch.setattr(FastConv2d, "forward", lambda *a: calls.append(1) or forward(*a))
    run("methods=[static, {use: finetune, epochs: 1}]", "shots=1", "shifts=[iid]")
    assert calls
    assert not fast_layers(zoo.from_run("out", device="cpu"))
    assert not fast_layers(zoo.from_run("out", {"method": "finetune"}, device="cpu"))


def test_a_trained_model_has_no_fast_layers(photos):
    folder = photos / "release_dataset" / "images"
    assert not fast_layers(zoo.train(folder, backbone="cnn5", size=16, epochs=1, device="cpu"))
