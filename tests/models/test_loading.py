import json
import os
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import zoo
from zoo.data.tensor_files import weights_digest
from zoo.models.file import FORMAT

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def logits_of(network):
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return network.eval()((IMAGES - mean) / std)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit", "test_efficientnet"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: prefixed("module.", state),
        lambda state: {
            "ema": {n: 0 * t for n, t in state.items()},
            "state_dict": prefixed("net.", state),
        },
        lambda state: {"args": Namespace(lr=1), "best": np.float64(0.5), "weights": state},
    ],
)
def test_a_users_checkpoint_gives_timms_own_logits(architecture, wrap):
    network = timm.create_model(
        architecture, num_classes=3, **{"img_size": 32} if "vit" in architecture else {}
    )
    torch.save(wrap(network.state_dict()), "best.pt")
    model = zoo.load(architecture, weights="best.pt", size=32)
    torch.testing.assert_close(model(IMAGES)["class"], logits_of(network))


def test_preprocessing_and_names_travel_with_the_weights():
    save_file(
        prefixed("module.", timm.create_model("test_resnet", num_classes=2).state_dict()),
        "w.safetensors",
    )
    given = {"size": 32, "crop": 0.9, "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.6, 0.7)}
    model = zoo.load("test_resnet", weights="w.safetensors", classes=["b", "é"], **given)
    zoo.save(model, "m.safetensors")
    again = zoo.load("m.safetensors")
    assert (again.classes, again.size, again.crop) == ({"class": ["b", "é"]}, 32, 0.9)
    assert again.mean.flatten().tolist() == pytest.approx(given["mean"])
    assert torch.equal(again(IMAGES)["class"], model(IMAGES)["class"])


def test_code_is_never_unpickled():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save({"model": Trap()}, "trap.pt")
    with pytest.raises(zoo.ZooError, match="never unpickles code"):
        zoo.load("test_resnet", weights="trap.pt")
    with pytest.raises(zoo.ZooError, match="--weights"):
        zoo.load("trap.pt")
    assert not Path("sprung").exists()


def test_mistakes_are_named():
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), "w.pt")
    Path("cut.pt").write_bytes(Path("w.pt").read_bytes()[:5000])
    for message, mistake in {
        "Did you mean 'resnet18'": lambda: zoo.load("resnet_18"),
        "is no file": lambda: zoo.load("gone.safetensors"),
        "huggingface.co did not give it": lambda: zoo.load("nobody/nothing"),
        "does not hold the weights of test_vit": lambda: zoo.load("test_vit", weights="w.pt"),
        "truncated": lambda: zoo.load("test_resnet", weights="cut.pt"),
        "2 outputs, but 3": lambda: zoo.load("test_resnet", weights="w.pt", classes=list("abc")),
        "size, mean and std": lambda: zoo.load(nn.Flatten()),
    }.items():
        with pytest.raises(zoo.ZooError, match=message):
            mistake()


def test_a_module_whose_logits_come_from_no_linear_layer_works_too():
    module = nn.Sequential(nn.Flatten(), nn.Linear(3072, 4), nn.LogSoftmax(1))
    model = zoo.load(module, size=32, mean=[0] * 3, std=[1] * 3)
    torch.testing.assert_close(model(IMAGES)["class"], module(IMAGES))


def test_classes_match_by_name():
    model = zoo.load(
        nn.Sequential(nn.Flatten(), nn.Linear(192, 3)), size=8, mean=[0] * 3, std=[1] * 3
    )
    model.classes["class"] = ["Tank_top", "n01440764 tench", "cafe\u0301"]
    assert model.outputs_for(["CAFÉ", "tank top", "n01440764", "Tench", "tank"]) == [
        2,
        0,
        1,
        1,
        None,
    ]


def test_a_newer_format_is_refused():
    stored = load_file(Path(__file__).parents[1] / "stored/model-1.safetensors")
    save_file(stored, "new.safetensors", {"zoo": json.dumps({"format": FORMAT + 1})})
    with pytest.raises(zoo.ZooError, match="newer zoo"):
        zoo.load("new.safetensors")


def stored_module():
    layers = [nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 2))


def test_a_modules_file_of_format_1_opens_with_the_digest_that_adapters_stored():
    path = Path(__file__).parents[1] / "stored/module-1.safetensors"
    model = zoo.load(stored_module(), weights=path)
    assert model(IMAGES)["class"][0].tolist() == pytest.approx([0.1699, 0.06954], abs=1e-5)
    zoo.save_native(model, "native.pt")
    given = {"size": 32, "mean": [0.5] * 3, "std": [0.25] * 3}
    again = zoo.load(stored_module(), weights="native.pt", **given)
    assert weights_digest(model)[:16] == weights_digest(again)[:16] == "e7fef1287cead962"
