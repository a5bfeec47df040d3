import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models

import zoo
from zoo import Resize, ZooError
from zoo_builtin.loaders import robustbench
from zoo_builtin.loaders.cifar_networks import ResNeXt, WideResNet

AUGMIX = "robustbench/cifar100/Hendrycks2020AugMix_ResNeXt"
SMALL = "shufflenet_v2_x0_5"


def test_the_cifar_networks_have_the_published_sizes_and_keys():
    with torch.device("meta"):
        wide, grouped = WideResNet(10), ResNeXt(100)
    counts = [sum(p.numel() for p in network.parameters()) for network in (wide, grouped)]
    assert counts == [36_479_194, 6_900_132]
    assert wide.state_dict()["block2.layer.0.convShortcut.weight"].shape == (320, 160, 1, 1)
    assert grouped.state_dict()["stage_3.2.conv_conv.weight"].shape == (512, 128, 3, 3)


def test_a_robustbench_checkpoint_loads_by_name_and_from_its_file(monkeypatch, own_cache):
    network, images = ResNeXt(100).eval(), torch.rand(2, 3, 32, 32)
    state = network.state_dict() | dict.fromkeys(("mu", "sigma"), torch.full((1, 3, 1, 1), 0.5))
    torch.save({"state_dict": {f"module.{key}": one for key, one in state.items()}}, "a.pt")
    answers = [Path("a.pt").read_bytes(), b"<!DOCTYPE html>"]
    monkeypatch.setattr(
        robustbench, "download_url_to_file", lambda _, to, **__: Path(to).write_bytes(answers.pop())
    )
    with pytest.raises(ZooError, match="web page"):
        zoo.load(AUGMIX)
    for model in (zoo.load(AUGMIX), zoo.load(AUGMIX, weights="a.pt")):
        assert model.classes["class"][::99] == ["apple", "worm"]
        torch.testing.assert_close(model(images)["class"], network(2 * images - 1))


def test_a_download_of_torchvisions_weights_is_known_by_its_checksum(monkeypatch):
    torch.save(models.get_model(SMALL).state_dict(), "a.pth")
    tagged = zoo.load(f"torchvision/{SMALL}.imagenet1k_v1", weights="a.pth", size=32)
    assert tagged.outputs_for(["n01443537"]) == [1] and tagged.crop is None

    checksum = hashlib.sha256(Path("a.pth").read_bytes()).hexdigest()[:8]
    monkeypatch.setattr(models.get_model_weights(SMALL).DEFAULT.value, "url", f"a-{checksum}.pth")
    model = zoo.load(f"torchvision/{SMALL}", weights="a.pth", size=32)
    assert model.outputs_for(["n01443537"]) == [1] and model.crop == 0.875

    # Its own preprocessing leaves a prepared image alone, but a crop that the user gives holds.
    image = Image.linear_gradient("L").resize((32, 32)).convert("RGB")
    assert np.array_equal(Resize.of(model).apply(image), image)
    cropping = zoo.load(f"torchvision/{SMALL}", weights="a.pth", size=32, crop=0.5)
    assert np.asarray(Resize.of(cropping).apply(image)).min() > 50
