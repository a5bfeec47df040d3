"""`zoo train`, beyond the plain case."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import zoo as api
from zoo.models.training.folder_training import FolderTraining
from zoo.models.training.linear_probe import fit_linear_head
from zoo_builtin.backbones.cnn5 import Cnn5

SMALL = ["--backbone", "cnn5_bn", "--size", 8, "--epochs", 2, "--out", "m.safetensors"]


def test_a_model_that_only_knows_the_commonest_class_is_called_so(zoo):
    rng = np.random.default_rng(0)
    for name, count in {"good": 200, "scratched": 4}.items():  # Nothing tells them apart.
        Path("parts", name).mkdir(parents=True)
        for number in range(count):
            image = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
            image.save(f"parts/{name}/{number}.png")
    said = zoo("train", "parts", *SMALL).err
    assert "in order: good, scratched" in said and "balanced over the classes: 50.0%" in said
    assert "'scratched' is at 0%" in said and "--balance" in said
    assert "validation class 95.2%" in said
    assert "validation class 95.2%" not in zoo("train", "parts", *SMALL, "--balance").err


def test_balanced_training_is_at_rest_where_the_model_has_no_prior():
    model = api.Model(Cnn5(), 8, {"class": ["common", "rare"]})
    nn.init.zeros_(model.heads["class"].bias)
    phase = FolderTraining(frozen=True, log_priors=tuple(np.log([0.9, 0.1]).tolist()))
    phase.loss(model, torch.zeros(10, 128), {"class": torch.tensor([0] * 9 + [1])}).backward()
    assert model.heads["class"].bias.grad.abs().max() < 1e-6


def test_the_linear_probe_does_not_depend_on_the_features_scale_and_can_balance():
    labels = (torch.arange(1000) < 20).long()
    features = torch.randn(1000, 2) + 2 * labels[:, None] - 1

    def recall(scale, offsets):
        fit_linear_head(head := nn.Linear(2, 2), scale * features, labels, offsets)
        return head(scale * features[:20]).argmax(1).float().mean().item()

    assert recall(1e-3, torch.zeros(())) == recall(1e3, torch.zeros(())) < 0.7
    assert recall(1, torch.tensor([0.98, 0.02]).log()) > 0.8


def test_weights_with_no_classifier_get_a_head(photos):
    torch.save(timm.create_model("test_resnet", num_classes=0).state_dict(), "body.pt")
    with pytest.raises(api.ZooError, match="has no classifier"):
        api.load("test_resnet", weights="body.pt")
    images = photos(cat=10, dog=10)
    model = api.train(images, backbone="test_resnet", weights="body.pt", size=32, frozen=True)
    api.save_native(model, "native.pt")
    timm.create_model("test_resnet", num_classes=2).load_state_dict(torch.load("native.pt"))
    assert torch.equal(
        torch.load("native.pt")["conv1.0.weight"], torch.load("body.pt")["conv1.0.weight"]
    )


def test_mistakes_are_named_in_the_commands_own_words(zoo, photos):
    images = photos()
    for options, message in {
        ("--size", 0): "between 8 and 1024",
        ("--size", 256): "Give a smaller size",
        ("--frozen",): "random weights",
    }.items():
        refused = zoo("train", images, *SMALL, *options)
        assert refused.status == 2 and message in refused.err
    refused = zoo("predict", "test_resnet", images, "--size", 0, "--out", "p.csv")
    assert refused.status == 2 and "between 8 and 1024" in refused.err
