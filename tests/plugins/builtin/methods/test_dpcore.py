"""DPCore against its formulas, on the vision transformers of three libraries."""

import pytest
import timm
import torch
import torchvision

import zoo
from zoo_builtin.methods.online.dpcore import Dpcore
from zoo_builtin.nn.prompts import prompted_features, tokens_of

PLAIN = {"size": 16, "mean": [0.5] * 3, "std": [0.5] * 3}
TINY = {"img_size": 16, "patch_size": 4, "embed_dim": 16, "num_classes": 2}


def loaded(module):
    return zoo.load(module, classes=["a", "b"], **PLAIN)


def from_transformers():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2}
    config = transformers.ViTConfig(image_size=16, patch_size=4, num_attention_heads=1, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained("model")
    return zoo.load("model", **PLAIN)


VITS = {
    "timm": lambda: loaded(timm.models.VisionTransformer(**TINY, depth=2, num_heads=1)),
    "torchvision": lambda: loaded(
        torchvision.models.VisionTransformer(16, 4, 2, 1, 16, 8, num_classes=2)
    ),
    "transformers": from_transformers,
}


def distance(features, reference):
    means, deviations = (f(features, 0) - f(reference, 0) for f in (torch.mean, torch.std))
    return means.norm() + deviations.norm()


@pytest.mark.parametrize("library", VITS)
def test_prompts_bring_the_features_to_the_sources_statistics(library, seen_by):
    torch.manual_seed(0)
    model, options = VITS[library](), Dpcore(steps=10, lr=0.01)
    options.check(model)
    data = seen_by(model)
    dark = data.batch.images / 4
    method = options.begin(model, options.calibrate(model, zoo.Source(data, data)))
    method._adapt(tokens := tokens_of(model, dark))
    before, after = model.features(dark), prompted_features(model, tokens, method.latest)
    assert distance(after, data.batch.features) < 0.9 * distance(before, data.batch.features)


def test_a_known_domain_takes_one_step_and_a_new_one_gets_prompts_of_its_own(seen_by):
    torch.manual_seed(0)
    data = seen_by(model := VITS["timm"]())
    calibration = Dpcore().calibrate(model, zoo.Source(data, data))
    known, new = (Dpcore(steps=2, ratio=r).begin(model, calibration) for r in (1e3, 1e-3))
    for method in (known, new):
        method.predict(data.batch[:20])
    first = known.latest.clone().requires_grad_()
    features = prompted_features(model, tokens_of(model, data.batch[20:].images), first)
    (slope,) = torch.autograd.grad(distance(features, data.batch.features), first)
    torch.testing.assert_close(known.predict(data.batch[20:]), model.classify(features))
    stepped = first * (1 - 0.1 * 0.01) - 0.1 * slope / (slope.abs() + 1e-8)
    expected = first.lerp(stepped, 0.999)[None]
    torch.testing.assert_close(known.known_prompts, expected, atol=1e-4, rtol=0)
    new.predict(data.batch[20:])
    torch.testing.assert_close(new.known_statistics[1, 0], data.batch[20:].features.mean(0))


def test_networks_that_take_no_prompts_are_refused(model):
    swin = timm.models.SwinTransformer(**TINY, depths=(1, 1), num_heads=(1, 2), window_size=2)
    mixer = timm.models.MlpMixer(**TINY, num_blocks=2)
    for network in (model, loaded(swin), loaded(mixer)):
        with pytest.raises(zoo.ZooError, match="no plain vision transformer"):
            Dpcore().check(network)
