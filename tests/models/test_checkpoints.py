"""Checkpoints as training scripts write them."""

import os
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import timm
import torch
from torch import nn

import zoo

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def resnet(**options):
    return timm.create_model("test_resnet", num_classes=3, **options).eval()


def assert_gives(network, content, images=IMAGES, **options):
    torch.save(content, "w.pt", **options.pop("save", {}))
    model = zoo.load("test_resnet", weights="w.pt", size=32, **options)
    torch.testing.assert_close(model(images)["class"], network(images * 2 - 1))
    return model


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("is_zip", [True, False])
def test_nothing_beside_the_weights_is_imported_or_run(is_zip, monkeypatch):
    network, trainer = resnet(), ModuleType("gone_trainer")
    for name, base in {"Settings": dict, "Schedule": list, "Callback": object}.items():
        setattr(trainer, name, type(name, (base,), {"__module__": trainer.__name__}))
    state = {f"model._orig_mod.{key}": t for key, t in network.state_dict().items()}
    content = {"state_dict": state, "settings": trainer.Settings(lr=1), "trap": Trap()}
    content |= {"steps": trainer.Schedule([1, 2]), "callback": trainer.Callback(), "root": Path()}
    content |= {"best": np.float32(0.5), "history": np.arange(3), "itself": content}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, trainer.__name__, trainer)
        torch.save(content, "w.pt", _use_new_zipfile_serialization=is_zip)
    if not is_zip:  # As NumPy 1 named its module.
        Path("w.pt").write_bytes(Path("w.pt").read_bytes().replace(b"numpy._core", b"numpy.core"))
    model = zoo.load("test_resnet", weights="w.pt", size=32)
    torch.testing.assert_close(model(IMAGES)["class"], network(IMAGES * 2 - 1))
    assert not Path("sprung").exists()


def test_a_pickled_module_gives_its_weights():
    network = resnet()
    network.fc.weight.is_exempt_from_decay = True
    assert_gives(network, ({"model": network}, "epoch 3"))


def test_the_weights_of_a_loss_are_not_the_models():
    network = resnet()
    assert_gives(network, network.state_dict() | {"criterion.weight": torch.ones(3)})
    with pytest.raises(zoo.ZooError, match=r"Unexpected.*neck\.weight"):
        assert_gives(network, network.state_dict() | {"neck.weight": torch.ones(3)})


def test_of_two_sets_of_weights_the_choice_is_said_or_asked_for(capsys):
    first, second = resnet(), resnet()
    both = {"state_dict": first.state_dict(), "state_dict_ema": second.state_dict()}
    assert_gives(second, both)
    assert "'state_dict_ema', 'state_dict'" in capsys.readouterr().err
    assert_gives(first, both, weights_key="state_dict")
    both = {"student": first.state_dict(), "teacher": second.state_dict()}
    with pytest.raises(zoo.ZooError, match="Choose with --weights-key"):
        assert_gives(first, both)
    assert_gives(second, both, weights_key="teacher")


def test_a_replaced_classifier_loads_and_goes_back_under_its_own_keys():
    network = resnet()
    network.fc = nn.Sequential(nn.Dropout(), network.fc).eval()
    zoo.save(assert_gives(network, network.state_dict()), "m.safetensors")
    zoo.save_native(zoo.load("m.safetensors"), "native.pt")
    torch.testing.assert_close(torch.load("native.pt"), dict(network.state_dict()))
    network.fc.extend([nn.ReLU(), nn.Linear(3, 3)])
    with pytest.raises(zoo.ZooError, match=r"several layers \(fc\.1, fc\.3\)"):
        assert_gives(network, network.state_dict())


def test_one_channel_takes_grey_images_and_reopens():
    network, grey = resnet(in_chans=1), IMAGES[:, :1].expand(-1, 3, -1, -1)
    model = assert_gives(lambda x: network(x[:, :1]), network.state_dict(), grey)
    zoo.save(model, "m.safetensors")
    assert torch.equal(zoo.load("m.safetensors")(grey)["class"], model(grey)["class"])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_named_and_not_run():
    torch.jit.save(torch.jit.script(nn.Linear(2, 2)), "w.pt")
    with pytest.raises(zoo.ZooError, match="is TorchScript"):
        zoo.load("test_resnet", weights="w.pt")


def test_position_embeddings_follow_the_size_as_timms_do():
    trained = timm.create_model("test_vit", num_classes=3, img_size=64)
    torch.save(trained.state_dict(), "w.pt")
    with pytest.raises(zoo.ZooError, match="give --size"):
        zoo.load("test_vit", weights="w.pt")
    model = zoo.load("test_vit", weights="w.pt", size=32)
    trained.set_input_size((32, 32))
    torch.testing.assert_close(model(IMAGES)["class"], trained.eval()(IMAGES * 2 - 1))


def test_torchvision_gives_its_own_logits_and_takes_its_weights_back():
    from torchvision.models import shufflenet_v2_x0_5

    network = shufflenet_v2_x0_5(num_classes=3)
    for _ in range(3):
        network(torch.randn(4, 3, 32, 32))  # Untrained statistics would silence the features.
    torch.save(network.eval().state_dict(), "w.pt")
    zoo.save(zoo.load("torchvision/shufflenet_v2_x0_5", weights="w.pt", size=32), "m.safetensors")
    model = zoo.load("m.safetensors")
    torch.testing.assert_close(model(IMAGES)["class"], network((IMAGES - model.mean) / model.std))
    assert model.mean.flatten().tolist() == pytest.approx([0.485, 0.456, 0.406])
    zoo.save_native(model, "native.pt")
    torch.testing.assert_close(torch.load("native.pt"), dict(network.state_dict()))
    with pytest.raises(zoo.ZooError, match="Did you mean 'torchvision/resnet50'"):
        zoo.load("torchvision/resnet_50")


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_a_timm_folder_is_resized_as_timm_does(mode, photos):
    from PIL import Image
    from timm.data import create_transform, resolve_model_data_config
    from timm.models._hub import save_for_hf

    published = {"input_size": (3, 32, 32), "crop_pct": 0.8, "interpolation": "bilinear"}
    network = resnet(pretrained_cfg_overlay=published | {"crop_mode": mode})
    save_for_hf(network, "folder", {"label_names": list("abc")}, safe_serialization=True)
    transform = create_transform(**resolve_model_data_config(network))
    for found in zoo.predict(zoo.load("folder"), photos()):
        expected = network(transform(Image.open(found.path))[None]).softmax(1)[0]
        assert found.labels["class"] == "abc"[expected.argmax()]
        assert found.confidences["class"] == pytest.approx(expected.max().item(), abs=1e-6)
