import pytest
import torch
from torch import nn

from zoo import Backbone, Model, Network
from zoo_builtin.backbones.timm_model import Timm

IMAGES = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def trained_looking(backbone):
    """With no weight at 0 or 1, as those hide connections."""
    torch.manual_seed(0)
    model = Model(backbone, 32, {"class": ["a", "b"]}).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(std=0.2)
    return model


def assert_stages_compose(model):
    whole, x = model.features(IMAGES), (IMAGES - model.mean) / model.std
    for place, stage in enumerate(model.stages):
        if place:
            torch.testing.assert_close(model.features(IMAGES, 0, place), x)
            torch.testing.assert_close(model.features(x, place), whole)
        x = stage(x)
    torch.testing.assert_close(x, whole)


@pytest.mark.parametrize(
    ("name", "stages"), [("test_vit", 8), ("test_resnet", 6), ("test_convnext", 6)]
)
def test_a_timm_model_has_a_stage_for_each_block_and_a_layer_for_each_parameter(name, stages):
    model = trained_looking(Timm(model=name, pretrained=False))
    assert len(model.stages) >= stages
    assert_stages_compose(model)
    for parts, whole in ((model.layers.values(), model), (model.stages, model.body)):
        assert {p for part in parts for p in part.parameters()} == set(whole.parameters())


def test_a_transformers_layers_keep_their_names_and_gain_its_embeddings():
    model = trained_looking(Timm(model="test_vit", pretrained=False))
    blocks = [f"blocks.{place}" for place in range(6)]
    assert list(model.layers) == ["patch_embed", "embeddings", *blocks, "norm", "head"]
    embeddings = set(model.layers["embeddings"].parameters())
    assert embeddings == {model.body.cls_token, model.body.pos_embed}
    assert embeddings < set(model.stages[0].parameters())


def test_a_frozen_prefix_is_not_computed_again():
    model, ran = trained_looking(Timm(model="test_vit", pretrained=False)), []
    entering = model.features(IMAGES, 0, 6)
    for name, part in model.layers.items():
        part.register_forward_hook(lambda *_, name=name: ran.append(name))
    model.features(entering, 6)
    assert ran == ["blocks.5", "norm"]


class Bypass(nn.Module):
    """The input of its second block also goes around that block, at a weight that starts at 0."""

    def __init__(self):
        super().__init__()
        self.stem, self.gain = nn.Linear(32, 8), nn.Parameter(torch.zeros(()))
        self.blocks = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        first = self.blocks[0](self.stem(x))
        return self.blocks[2](self.blocks[1](first).relu_() + self.gain * first).mean((1, 2))


def test_no_stage_begins_where_a_connection_goes_around_it():
    class WithBypass(Backbone):
        def build(self, size):
            return Network(Bypass(), 8, (0,) * 3, (1,) * 3)

    model = trained_looking(WithBypass())
    assert len(model.stages) == 3
    assert_stages_compose(model)
