import pytest
import timm
import torch
from torch import nn

from zoo import Model, ZooError
from zoo_builtin.backbones.cnn5 import Cnn5
from zoo_builtin.backbones.cpu_layers import Dropout
from zoo_builtin.backbones.resnet18 import ResNet18
from zoo_builtin.backbones.timm_model import Timm

CLASSES = {"class": list("abc"), "attribute": list("xy")}


def test_cnn5_is_the_papers_table_3():
    model = Model(Cnn5(), 28, {"class": [str(k) for k in range(47)]})
    assert {name: next(part.parameters()).shape for name, part in model.layers.items()} == {
        "conv1": (64, 3, 5, 5),
        "conv2": (128, 64, 3, 3),
        "conv3": (256, 128, 3, 3),
        "fc1": (128, 6400),
        "fc2": (47, 128),
    }


def test_resnet18_is_timms_with_its_preprocessing():
    torch.manual_seed(0)
    model = Model(ResNet18(pretrained=False), 64, CLASSES).eval()
    plain = timm.create_model("resnet18", num_classes=0).eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.2)  # timm starts each block's last scale at zero.
    plain.load_state_dict(
        dict(zip(plain.state_dict(), model.body.state_dict().values(), strict=True))
    )
    images = torch.rand(2, 3, 64, 64)
    mean, std = (torch.tensor(plain.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = plain((images - mean) / std)
    assert (model.features(images) - expected).abs().max() < 1e-4 * expected.abs().max()
    assert [layer.out_features for layer in model.heads["class"][::2]] == [1024, 3]


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet", "mobilenetv3_small_050"])
def test_any_timm_model_brings_its_own_preprocessing(name):
    model = Model(Timm(model=name, pretrained=False), 32, CLASSES).eval()
    assert model.mean.flatten().tolist() == pytest.approx(timm.get_pretrained_cfg(name).mean)
    assert model(torch.rand(2, 3, 32, 32))["attribute"].shape == (2, 2)
    assert list(model.layers)[-1] == "head" and len(model.layers) > 3


def test_weights_that_cannot_be_had_are_explained(monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(ZooError, match=r"backbone\.pretrained=false.*--smoke"):
        ResNet18().build(64)


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(p):
    torch.manual_seed(0)
    ones = torch.ones(5001, 4, 2, 2).contiguous(memory_format=torch.channels_last)
    dropped = Dropout(p)(ones)
    torch.testing.assert_close((dropped == 0).float().mean(0), p * ones[0], atol=0.025, rtol=0)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert torch.equal(Dropout(p).eval()(ones), ones)
