import pytest
import torch
from torch import nn

from zoo import Model
from zoo_builtin.backbones.resnet18 import ResNet18
from zoo_builtin.backbones.timm_model import Timm
from zoo_builtin.nn.patches import strongest_patches
from zoo_builtin.nn.units import trace, units_of
from zoo_builtin.stats.histograms import Histograms, surprise
from zoo_unit_surprise.methods.parents import parent_surprise

CLASSES = {"class": list("abc")}


class Branching(nn.Module):
    """Control flow, a depthwise convolution and a concatenation."""

    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Conv2d(3, 2, 1), nn.Conv2d(3, 1, 1)
        self.depthwise = nn.Conv2d(3, 3, 3, groups=3)
        self.last = nn.Linear(12, 2)

    def forward(self, x):
        if x.mean() > 9:
            x = x / 255
        return self.last(
            self.depthwise(torch.cat([self.left(x), self.right(x)], 1).relu_()).flatten(1)
        )


def test_parents_follow_residual_connections():
    units = units_of(Model(ResNet18(pretrained=False), 32, CLASSES).eval())
    assert units["body.stem.0"].parents == []
    assert units["body.layer1.0.conv2"].parents == ["body.layer1.0.conv1"]
    assert units["body.layer1.1.conv1"].parents == ["body.stem.0", "body.layer1.0.conv2"]
    assert set(units["body.layer2.1.conv1"].parents) == {
        "body.layer2.0.conv2",
        "body.layer2.0.downsample.0",
    }
    assert all(layer.norm is not None for name, layer in units.items() if "body" in name)


def test_parents_follow_attention():
    units = units_of(Model(Timm(model="test_vit", pretrained=False), 32, CLASSES).eval())
    assert units["body.blocks.0.attn.proj"].parents == ["body.blocks.0.attn.qkv"]
    assert units["body.blocks.0.mlp.fc1"].parents == [
        "body.patch_embed.proj",
        "body.blocks.0.attn.proj",
    ]
    assert isinstance(units["body.blocks.0.mlp.fc1"].activation, nn.GELU)


def test_parent_surprise_is_equation_2_in_any_model():
    model = Branching()
    units = trace(model, torch.rand(1, 3, 4, 4))
    scores = {
        "left": torch.tensor([1.0, 2.0]),
        "right": torch.tensor([3.0]),
        "depthwise": torch.tensor([1.0, 0, 4]),
    }
    assert parent_surprise(units["left"], scores).tolist() == [0, 0]
    assert parent_surprise(units["depthwise"], scores).tolist() == pytest.approx([1, 2, 3])
    by_channel = model.last.weight.detach().abs().view(2, 3, 4).sum(2)
    expected = by_channel @ scores["depthwise"] / by_channel.sum(1)
    torch.testing.assert_close(parent_surprise(units["last"], scores), expected)


def test_kl_runs_one_way_and_the_increase_can_be_negative():
    source, target = torch.tensor([[0.8, 0.2]]), torch.tensor([[1.0, 0.0]])
    assert surprise(source, target, "kl", decimal=False) == pytest.approx(0.22314, abs=1e-4)
    assert surprise(source, target, "kl", decimal=True) == pytest.approx(0.09691, abs=1e-4)
    assert surprise(source, target, "increase", decimal=False) == pytest.approx(-0.27726, abs=1e-4)


@pytest.mark.parametrize("activated", [False, True])
@pytest.mark.parametrize(
    "backbone", [ResNet18(pretrained=False), Timm(model="test_vit", pretrained=False)]
)
def test_the_source_is_no_surprise_and_darkness_is(backbone, activated):
    torch.manual_seed(0)
    model, images = (
        Model(backbone, 32, CLASSES).eval().requires_grad_(False),
        torch.rand(12, 3, 32, 32),
    )
    units = units_of(model)
    histograms = Histograms.of(model, units, lambda: images.split(5), activated=activated)

    def scores(seen):
        with histograms.counting(units) as target:
            model(seen)
        return [surprise(histograms.source[n], target[n], "kl", decimal=True) for n in units]

    assert torch.cat(scores(images)).abs().max() < 1e-3  # Nor is any NaN, though units are dead.
    assert scores(images / 4)[0].mean() > 0.05
    assert not any(module._forward_hooks for module in model.modules())


def test_a_patch_is_the_receptive_field_of_the_strongest_response():
    model = nn.Sequential(nn.Conv2d(3, 1, 2))
    nn.init.ones_(model[0].weight)
    images = torch.zeros(3, 3, 8, 8)
    images[1, :, 4:6, 2:4] = 1
    patches = strongest_patches(model, trace(model, images), {"0": torch.tensor([0])}, images)
    assert patches["0"].shape == (1, 28, 28, 3) and patches["0"].eq(255).all()
