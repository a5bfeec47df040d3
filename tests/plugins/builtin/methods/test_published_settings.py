"""The authors' layers and rates, whichever library built the model."""

import pytest
import timm
import torch
import torchvision
from torch import nn

import zoo
from zoo import affines
from zoo_builtin.methods.online.cmf import Cmf
from zoo_builtin.methods.online.cotta import Cotta
from zoo_builtin.methods.online.deyo import Deyo
from zoo_builtin.methods.online.eata import Eata
from zoo_builtin.methods.online.lower_layers import lower_affines
from zoo_builtin.methods.online.roid import Roid
from zoo_builtin.methods.online.sar import Sar
from zoo_builtin.methods.online.tent import Tent
from zoo_builtin.nn.losses import cross, symmetric

PLAIN = {"size": 32, "mean": [0.5] * 3, "std": [0.5] * 3}


def from_transformers(name, **options):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{name}Config")(num_labels=2, **options)
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained("model")
    return zoo.load("model", **PLAIN)


def loaded(module, classes=2):
    return zoo.load(module, classes=[f"class {place}" for place in range(classes)], **PLAIN)


def timm_resnet(**options):
    block = timm.models.resnet.Bottleneck
    return loaded(timm.models.ResNet(block, (3, 4, 6, 3), 2, channels=(8, 8, 16, 16), **options))


def timm_vit(depth=12, **options):
    return loaded(
        timm.models.VisionTransformer(
            32, 16, num_classes=2, embed_dim=8, depth=depth, num_heads=1, **options
        )
    )


def small_cnn(classes):
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return loaded(nn.Sequential(*layers, nn.Linear(4, classes)), classes)


# The norms left alone: 10 in a ResNet-50's last stage, 5 in a ResNet-18's, and 7 in a ViT-B's top.
TOPS = {
    "timm resnet50": (timm_resnet, 10),
    "timm resnet50d": (lambda: timm_resnet(stem_type="deep", avg_down=True), 10),
    "torchvision resnet18": (lambda: loaded(torchvision.models.resnet18(num_classes=2)), 5),
    "transformers resnet50": (
        lambda: from_transformers("ResNet", embedding_size=8, hidden_sizes=[16, 16, 32, 32]),
        10,
    ),
    "timm vit": (timm_vit, 7),
    "timm vit, with a norm before its blocks": (lambda: timm_vit(pre_norm=True), 7),
    "timm vit, pooled by attention": (lambda: timm_vit(global_pool="map", class_token=False), 8),
    "torchvision vit": (
        lambda: loaded(torchvision.models.VisionTransformer(32, 16, 12, 1, 8, 8, num_classes=2)),
        7,
    ),
    "transformers vit": (
        lambda: from_transformers(
            "ViT", image_size=32, hidden_size=8, num_attention_heads=1, intermediate_size=8
        ),
        7,
    ),
}


@pytest.mark.parametrize("name", TOPS)
def test_sar_and_deyo_train_the_authors_layers(name):
    build, frozen_norms = TOPS[name]
    model = build()
    assert list(map(id, lower_affines(model))) == list(map(id, affines(model)))[: -2 * frozen_norms]


def steps_of(method, model):
    steps = method.begin(model).steps
    kind = "nesterov" if steps.param_groups[0].get("nesterov") else type(steps).__name__.lower()
    return kind, steps.param_groups[0]["lr"]


def test_a_transformer_gets_its_published_rate():
    vit = timm_vit(depth=2)
    convnext = loaded(timm.create_model("test_convnext", num_classes=2))
    for kind in (Tent, Eata, Sar, Deyo):
        assert steps_of(kind(), vit) == ("sgd", 1e-3)
        assert steps_of(kind(), convnext) == ("sgd", 2.5e-4)
    assert steps_of(Roid(), vit) == steps_of(Cmf(), vit) == ("sgd", 2.5e-4)
    assert steps_of(Tent(lr=0.5), vit) == ("sgd", 0.5)


def test_cotta_takes_cifars_or_imagenets_settings_by_the_number_of_classes():
    for classes, expected in (
        (100, ("adam", 1e-3, 0.01, cross)),
        (1000, ("nesterov", 0.01, 0.001, symmetric)),
    ):
        started = Cotta().begin(model := small_cnn(classes))
        assert (*steps_of(Cotta(), model), started.restored_share, started.divergence) == expected
    assert steps_of(Cotta(optimizer="adam"), model) == ("adam", 1e-3)


def test_a_state_saved_under_former_defaults_goes_on_with_them():
    model, images = small_cnn(1000), torch.rand(4, 3, 32, 32)
    former = Cotta(confidence=0, **Cotta.former_defaults)
    earlier, later = (zoo.Adapter(model, method=m) for m in (former, Cotta(confidence=0)))
    earlier(images)
    earlier.save("state.pt")
    later.load("state.pt")
    later.save("again.pt")
    later.load("again.pt")
    for _ in range(2):
        assert torch.equal(later(images)["class"], earlier(images)["class"])


@pytest.mark.parametrize("trained", [4, 100])
def test_a_state_saved_when_sar_trained_other_layers_goes_on(trained, monkeypatch):
    model, images, method = timm_vit(depth=4), torch.rand(4, 3, 32, 32), Sar(margin=2, collapse=0)
    with monkeypatch.context() as patch:
        patch.setattr(Sar, "parameters", lambda self, model: affines(model)[:trained])
        (earlier := zoo.Adapter(model, method=method))(images)
        earlier.save("state.pt")
    (later := zoo.Adapter(model, method=method)).load("state.pt")
    torch.testing.assert_close(later(images), earlier(images))
