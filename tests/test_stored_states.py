"""Adapters' states of format 1 go on as they did in the release that wrote them.

That release ran `write_states` to make `stored/states-1`.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import zoo

STORED = Path(__file__).parent / "stored" / "states-1"
CLASSES = ["blue", "green", "red"]
METHODS = {
    "auto": "auto",
    "alpha_bn": "alpha_bn",
    "cotta": "{use: cotta, confidence: 0, restoration: 0, lr: 0.1}",
    "deyo": "{use: deyo, margin: 1, difference: -1, lr: 0.1}",
    "eata": "{use: eata, optimizer: adam, margin: 1, similarity: 0.9, lr: 0.1, buffer: 2}",
    "flh_ftl": "flh_ftl",
    "prior_filter": "prior_filter",
    "rdumb": "{use: rdumb, margin: 1, interval: 3, lr: 0.1}",
    "roid": "{use: roid, lr: 0.1}",
    "rotta": "{use: rotta, capacity: 6, lr: 0.1}",
    "sar": "{use: sar, margin: 1, collapse: 0, lr: 0.1}",
    "tent": "{use: tent, lr: 0.1}",
}


def pictures(labels, seed):
    """Noise, in which the class's colour channel is brighter."""
    pixels = np.random.default_rng(seed).integers(0, 160, (len(labels), 8, 8, 3), dtype=np.uint8)
    pixels[np.arange(len(labels)), ..., 2 - np.array(labels)] += 90
    return pixels


def model_and_source(folder):
    for place, pixels in enumerate(pictures(np.arange(90) % 3, 0)):
        (folder / CLASSES[place % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / CLASSES[place % 3] / f"{place}.png")
    layers = [nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(3, 3))
    for layer, weight in ((module[0], torch.eye(3).flip(0)), (module[-1], 4 * torch.eye(3))):
        layer.weight.data, layer.bias.data = weight.view_as(layer.weight), torch.zeros(3)
    return zoo.load(module, classes=CLASSES, size=8, mean=[0.4] * 3, std=[0.25] * 3), folder


def batches():
    """Pale images, mostly of one class. The state is saved after the third batch."""
    pale = pictures([0, 0, 0, 1] * 10, 1) // 2 + 100
    images = [Image.fromarray(pixels) for pixels in pale]
    return [images[:12], images[12:24], images[24:25]], [images[25:26], images[26:33], images[33:]]


def write_states(scratch):
    expected = {}
    for name, method in METHODS.items():
        adapter = zoo.Adapter(*model_and_source(scratch), method=method, device="cpu")
        for batch in batches()[0]:
            adapter(batch)
        adapter.save(STORED / f"{name}.pt")
        logits = torch.cat([adapter(batch)["class"] for batch in batches()[1]])
        expected[name] = {
            "logits": logits.double().round(decimals=5).tolist(),
            "said": adapter.explain(),
        }
    (STORED / "expected.json").write_text(json.dumps(expected) + "\n")


def as_that_release_did(logits):
    """ROID's prior correction on raw logits. It is no part of the state, and has since changed."""
    prior = logits.softmax(1).mean(0)
    smoothing = max(1 / size for size in logits.shape) / prior.max()
    return logits * (prior + smoothing) / (1 + smoothing * len(prior))


@pytest.mark.parametrize("name", METHODS)
def test_a_state_of_format_1_goes_on(name, tmp_path, monkeypatch):
    monkeypatch.setattr("zoo_builtin.methods.online.roid._prior_corrected", as_that_release_did)
    expected = json.loads((STORED / "expected.json").read_text())[name]
    adapter = zoo.Adapter(
        *model_and_source(tmp_path / "source"), method=METHODS[name], device="cpu"
    )
    fresh = torch.cat([adapter(batch)["class"] for batch in batches()[1]])
    adapter.load(STORED / f"{name}.pt")
    adapter.save("again.pt")
    for path in (STORED / f"{name}.pt", "again.pt"):
        with torch.inference_mode():
            adapter.load(path)
        logits = torch.cat([adapter(batch)["class"] for batch in batches()[1]])
        torch.testing.assert_close(logits, torch.tensor(expected["logits"]), rtol=0, atol=1e-3)
        assert adapter.explain() == expected["said"]
    assert name == "alpha_bn" or not torch.allclose(fresh, logits, atol=1e-2)


def test_other_options_and_damage_are_refused(tmp_path):
    model, _ = model_and_source(tmp_path / "source")
    adapter = zoo.Adapter(model, method="tent", device="cpu")
    with pytest.raises(zoo.ZooError, match=r"lr: 0\.1, and this adapter has null"):
        adapter.load(STORED / "tent.pt")
    adapter(batches()[0][0][:1])
    adapter.save("state.pt")
    content, image = Path("state.pt").read_bytes(), batches()[0][0][0]
    first_pixel = (torch.tensor(image.getpixel((0, 0))) / 255).numpy().tobytes()
    assert first_pixel in content
    Path("state.pt").write_bytes(content.replace(first_pixel, bytes(12)))
    with pytest.raises(zoo.ZooError, match="not a whole state"):
        adapter.load("state.pt")
