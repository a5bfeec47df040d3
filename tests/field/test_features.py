"""The cache of a frozen model's features on disk."""

import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from zoo import Model, load, predict
from zoo.data import features
from zoo.data.folders import Sample, list_images
from zoo.engine.preparation import frozen_copy

PROBE = 1
"""The one fixed image that identifies the model."""


@pytest.fixture
def passes(own, own_cache, monkeypatch):
    """Gives how many images have gone through a body since it was last called."""
    counts = []

    def counting(model, x, *rest, real=Model.features):
        counts.append(len(x))
        return real(model, x, *rest)

    def passes():
        total = sum(counts)
        counts.clear()
        return total

    monkeypatch.setattr(Model, "features", counting)
    return passes


def confidences(model, folder):
    return [one.confidences["class"] for one in predict(model, folder, device="cpu")]


def test_a_second_command_makes_no_second_pass_wherever_the_images_moved(own, passes, zoo):
    model = load(own.model)
    passes()
    first = confidences(model, own.fog)
    assert passes() == 80 + PROBE
    shutil.copytree(own.fog, "moved")
    assert confidences(model, "moved") == first and passes() == PROBE
    sample = Sample.of(*list_images("moved"), np.arange(9), frozen_copy(model, "cpu"))
    assert sample.batch.logits["class"].softmax(1).amax(1).tolist() == pytest.approx(first[:9])
    assert passes() == PROBE
    shutil.copy(next(own.clean.glob("Ring/*")), next(Path("moved/Ring").iterdir()))
    confidences(model, "moved")
    assert passes() == 1 + PROBE
    assert "features         0.0" not in zoo("cache", "features").out
    zoo("cache", "features", "--clear")
    assert confidences(model, own.fog) == first and passes() == 80 + PROBE


@pytest.mark.parametrize(
    "change",
    [
        lambda model: next(model.body.parameters()).mul_(1.01),
        lambda model: model.mean.add_(0.01),
        lambda model: setattr(model, "crop", 0.8),
        lambda model: setattr(model.backbone, "precision", "bfloat16"),
        lambda model: model.stages[-1].register_forward_hook(lambda _, inputs, x: x * 2),
    ],
    ids=["weights", "mean", "crop", "precision", "code"],
)
def test_whatever_changes_the_features_misses_the_cache(own, passes, change):
    model = load(own.model)
    first = confidences(model, own.fog / "Ring")
    change(model)
    passes()
    assert confidences(model, own.fog / "Ring") != first and passes() == 20 + PROBE


GATED = """
from torch import nn

class Gate(nn.Module):
    limit = 2

    def forward(self, x):
        return x * (x.mean((1, 2, 3), keepdim=True) < self.limit * SCALE)

SCALE = {}
def build():
    return nn.Sequential(Gate(), nn.Conv2d(3, 4, 8), nn.Flatten(), nn.Linear(4, 2))
"""


@pytest.mark.parametrize("change", ["code", "setting"])
def test_a_change_that_only_some_images_show_misses_the_cache(own_cache, change):
    """The gate shuts for white images alone, and so not for the one fixed image."""

    def gated(scale):
        Path("net.py").write_text(GATED.format(scale))
        torch.manual_seed(0)
        module = runpy.run_path("net.py")["build"]()
        return load(module, size=8, mean=[0], std=[1])

    model, white = gated(1.0), np.full((1, 8, 8, 3), 255, np.uint8)
    before = features.FeatureCache(model).features(white)
    if change == "code":
        model = gated(0.4)
    else:
        next(part for part in model.modules() if hasattr(part, "limit")).limit = 0.8
    expected = model.features(torch.ones(1, 3, 8, 8))
    assert not torch.allclose(before, expected)
    torch.testing.assert_close(features.FeatureCache(model).features(white), expected)


@pytest.mark.parametrize("damage", ["a row", "the header", "cut short"])
def test_damage_gives_no_wrong_number_and_heals(own, own_cache, passes, damage):
    model = load(own.model)
    expected = confidences(model, own.fog)
    (path,) = own_cache.glob("features/*/features.sqlite")
    content = bytearray(path.read_bytes())
    place = {"a row": len(content) - 100, "the header": 0, "cut short": 40_000}[damage]
    content[place:] = b"" if damage == "cut short" else b"\x7f" * 50 + content[place + 50 :]
    path.write_bytes(content)
    passes()
    assert confidences(model, own.fog) == pytest.approx(expected, abs=1e-5) and passes() > PROBE
    confidences(model, own.fog)
    passes()
    assert confidences(model, own.fog) == pytest.approx(expected, abs=1e-5) and passes() == PROBE


def test_a_cache_that_cannot_be_written_is_done_without(own, monkeypatch, capsys):
    monkeypatch.setenv("ZOO_CACHE", str(own.model))
    assert len(confidences(load(own.model), own.fog)) == 80
    assert capsys.readouterr().err.count("without the cache") == 1


def test_writers_at_once_stay_within_the_limit_and_keep_the_newest(own_cache, monkeypatch, capsys):
    monkeypatch.setattr(features, "LIMIT_BYTES", 10**6)

    def write(number):
        keys = [b"%d %d" % (number, row) for row in range(20)]
        features.Store().write({key: key * 1000 for key in keys})
        return keys

    oldest = write(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(1, 40)))
    newest = write(40)
    assert features.Store().read(oldest + newest) == {key: key * 1000 for key in newest}
    assert next(own_cache.glob("features/*/*.sqlite")).stat().st_size < 1.3e6
    assert not capsys.readouterr().err


def test_cached_features_are_the_bodys_own(own, own_cache):
    model = frozen_copy(load(own.model), "cpu").model
    pixels = np.random.default_rng(0).integers(0, 256, (5, 16, 16, 3), np.uint8)
    expected = model.features(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
    for order in ([1, 3], [4, 3, 3, 0, 1, 0]):
        found = features.FeatureCache(model).features(pixels[order])
        torch.testing.assert_close(found, expected[order])
