"""What `auto` does for a model that does not tolerate a correction of its moments."""

import numpy as np
import pytest
import timm
import torch
from torch import nn

import zoo
from zoo import Source
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo_builtin.methods.auto import method as auto
from zoo_builtin.methods.auto.method import Auto
from zoo_builtin.stats.source_summary import SourceSummary, summarise

PLAIN = {"mean": [0.5] * 3, "std": [0.5] * 3}


@pytest.fixture(scope="module")
def colours(make_split):
    """Noise in which the class's channel is brighter."""
    labels, rng = np.arange(450) % 3, np.random.default_rng(0)
    pixels = rng.integers(0, 160, (450, 32, 32, 3), dtype=np.uint8)
    pixels[np.arange(450), ..., labels] += 40
    return make_split({"class": labels}, pixels)


def by_colour(convolution):
    """A classifier of the mean colour. Its body also puts out the brightness, thrice."""
    convolution.weight.data = torch.cat([torch.eye(3), torch.ones(3, 3) / 3])[..., None, None]
    convolution.bias.data.zero_()
    head = nn.Linear(6, 3, bias=False)
    head.weight.data = 10 * torch.eye(3, 6)
    network = nn.Sequential(convolution, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    return zoo.load(network, classes="rgb", size=32, **PLAIN)


def source_and_reddened(model, split):
    def redden(images, _):
        return images + torch.tensor([0.25, 0.05, 0.05])[:, None, None]

    seen, rng = Activations(model), np.random.default_rng(0)
    data = labelled(split.take(np.arange(300)), seen)
    target = labelled(split.take(np.arange(300, 450)).alter(redden, rng), seen)
    return Source(data[:240], data[240:]), target


@pytest.fixture
def intolerant(monkeypatch):
    monkeypatch.setattr(auto, "tolerates_moments", lambda *_: False)


def test_moments_are_used_only_if_a_trial_shows_no_harm(colours):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, _ = source_and_reddened(model, colours)
    summary = SourceSummary.restore(summarise(model, source, 240))
    assert auto.tolerates_moments(model, source, summary)
    for moments in summary.moments.values():
        moments[0, :, 0] += 1  # Restoring these would call everything red.
    assert not auto.tolerates_moments(model, source, summary)


ONE_COLOUR = pytest.mark.xfail(
    strict=True, reason="Where the class is the mean colour, one class passes for part of the tint."
)


@pytest.mark.parametrize("classes", [(0, 1, 2), pytest.param((1,), marks=ONE_COLOUR)])
def test_it_undoes_a_tint_and_leaves_the_body(colours, intolerant, classes):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, target = source_and_reddened(model, colours)
    target = target[np.flatnonzero(np.isin(target.labels["class"], classes))]
    method = Auto().begin(model, Auto().calibrate(model, source))
    logits = torch.cat([method.predict(part)["class"] for part in target.batch.split(32)])
    before, after = (
        (z.argmax(1) == target.labels["class"]).float().mean()
        for z in (target.batch.logits["class"], logits)
    )
    assert before < 0.4 and after > 0.9
    assert "refitted the classifier to" in method.explain()
    torch.testing.assert_close(method.export().body.state_dict(), model.body.state_dict())


def test_its_state_goes_on_and_one_with_moments_still_opens(colours, monkeypatch):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, target = source_and_reddened(model, colours)
    with_moments = Auto().begin(model, Auto().calibrate(model, source))
    monkeypatch.setattr(auto, "tolerates_moments", lambda *_: False)
    calibration = Auto().calibrate(model, source)
    first, second, third = (Auto().begin(model, calibration) for _ in range(3))
    for earlier, later in ((first, second), (with_moments, third)):
        earlier.predict(target.batch[:40])
        later.load_state_dict(earlier.state_dict())
    expected = first.predict(target.batch[40:])["class"]
    torch.testing.assert_close(second.predict(target.batch[40:])["class"], expected)
    assert third.predict(target.batch[40:])["class"].argmax(1).equal(expected.argmax(1))


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_mambaout", "test_nfnet"])
def test_the_export_gives_the_streams_logits(name, colours, intolerant):
    torch.manual_seed(0)
    options = {"img_size": 32} if name == "test_vit" else {}
    network = timm.create_model(name, num_classes=3, **options)
    model = zoo.load(network, classes="rgb", size=32, **PLAIN)
    source, target = source_and_reddened(model, colours)
    options = Auto(labels=False)
    method = options.begin(model, options.calibrate(model, source))
    logits = method.predict(target.batch)["class"]
    assert not torch.allclose(logits, target.batch.logits["class"], atol=1e-6, rtol=0)
    exported = (
        method.export()(target.batch.images)["class"]
        * method.filter.statistics.temperature["class"]
    )
    torch.testing.assert_close(exported, logits, atol=1e-4, rtol=1e-3)
