"""The methods that fold a correction into weights, on networks with habits of their own."""

import pytest
import timm
import torch
from torch import nn

import zoo
from zoo import Method, Source, Target
from zoo.engine.preparation import parse_component
from zoo.testing.bench import Small
from zoo_builtin.backbones.cnn5 import Cnn5
from zoo_builtin.nn.moments import correctable_layers, restore_moments
from zoo_builtin.nn.units import units_of
from zoo_builtin.stats.source_summary import SourceSummary, summarise

TINY_VIT = {"img_size": 16, "patch_size": 4, "embed_dim": 16}
NETWORKS = {
    "swin_v2": lambda: timm.models.SwinTransformerV2(
        **TINY_VIT, depths=(1, 1), num_heads=(1, 2), window_size=2, num_classes=5
    ),
    "vit_relpos": lambda: timm.models.VisionTransformerRelPos(
        **TINY_VIT, depth=2, num_heads=2, num_classes=5
    ),
    "nfnet": lambda: timm.create_model("test_nfnet", num_classes=5),
    "weight_norm": lambda: nn.Sequential(
        nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)),
        *(nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(576, 5)),
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_correction_of_moments_is_kept_in_the_weights(name, seen_by, split):
    torch.manual_seed(0)
    plain = {"size": 16, "mean": [0.5] * 3, "std": [0.5] * 3}
    source, corrected = (zoo.load(NETWORKS[name](), classes="abcde", **plain) for _ in range(2))
    corrected.load_state_dict(source.state_dict())
    data = seen_by(source)
    data = zoo.Labelled(data.batch, {"class": data.labels["class"]})
    moments = SourceSummary.restore(summarise(source, Source(data, data), 40)).moments
    pale = data.batch.images / 8 + 0.7
    logits = restore_moments(corrected, source, moments, pale, torch.full((5,), 0.2))["class"]
    assert not torch.allclose(logits, source(pale)["class"], atol=1e-4)
    torch.testing.assert_close(corrected(pale)["class"], logits, atol=1e-4, rtol=1e-3)
    assert not [name for name in units_of(source) if "cpb_mlp" in name or "rel_pos" in name]


def test_every_layer_of_a_plain_network_is_correctable():
    model = zoo.Model(Cnn5(), 16, {"class": "ab"}).eval()
    assert correctable_layers(model) == ["conv1.0", "conv2.0", "conv3.0", "fc1.1"]


class WithoutBias(Small):
    def head(self, width, outputs):
        return nn.Linear(width, outputs, bias=False)


@pytest.mark.parametrize("name", ["t3a", "tau_norm", "em", "prior_filter", "auto", "surprise_plus"])
def test_a_head_without_a_bias_is_exported(name, seen_by, split):
    model = zoo.Model(WithoutBias(), 16, split.classes).eval().requires_grad_(False)
    data, options = seen_by(model), parse_component(Method, name, "")
    answers = {head: scores.argmax(1) for head, scores in data.batch.logits.items()}
    source = Source(data, zoo.Labelled(data.batch, answers))
    method = options.begin(model, options.calibrate(model, source))
    method.fit(Target(support=data if options.support == "required" else None, stream=data.batch))
    logits = method.predict(data.batch)["class"]
    exported = method.export()(data.batch.images)["class"]
    assert (exported.argmax(1) == logits.argmax(1)).float().mean() > 0.9
