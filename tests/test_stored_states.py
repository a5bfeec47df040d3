"""Adapters' states go on as they did in the release that wrote them.

Each release ran `write_states` to make `stored/states-FORMAT`.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import zoo

STORED = Path(__file__).parent / "stored"
CLASSES = ["blue", "green", "red"]


class Undeclared(zoo.Method):
    """A plugin with state of many kinds, and no `state_dict`."""

    def start(self):
        self.norms = nn.ModuleList(m for m in self.model.modules() if isinstance(m, nn.BatchNorm2d))
        self.optimizer = torch.optim.Adam(self.norms.requires_grad_().parameters(), 0.1)
        self.counts, self.recent = np.ones(3), []

    def predict(self, batch):
        logits = self.model(batch.images)["class"]
        self.optimizer.zero_grad()
        logits.log_softmax(1).amax(1).neg().mean().backward()
        self.optimizer.step()
        self.counts = self.counts + np.bincount(logits.argmax(1), minlength=3)
        self.recent.append(logits.detach().mean(0))
        prior = torch.tensor(self.counts).float().log() + sum(self.recent) / len(self.recent)
        return {"class": logits.detach() + prior}


class Declared(Undeclared):
    """Its next version, under the same name."""

    __qualname__ = "Undeclared"

    def state_dict(self):
        optimizer, counts = self.optimizer.state_dict(), torch.tensor(self.counts)
        return {"optimizer": optimizer, "counts": counts, "recent": self.recent}

    def load_state_dict(self, state):
        self.optimizer.load_state_dict(state["optimizer"])
        self.counts, self.recent = state["counts"].numpy(), state["recent"]


METHODS = {
    "plugin": Undeclared(),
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
FORMATS = {
    1: METHODS,
    2: METHODS
    | {name: name for name in ("bn", "cmf", "lame", "neo", "pea", "t3a")}
    | {"stata": "{use: stata, memory: 16}"},
}
STATELESS = ("alpha_bn", "bn", "lame")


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


def write_states(scratch, version):
    expected, folder = {}, STORED / f"states-{version}"
    for name, method in FORMATS[version].items():
        adapter = zoo.Adapter(*model_and_source(scratch), method=method, device="cpu")
        for batch in batches()[0]:
            adapter(batch)
        adapter.save(folder / f"{name}.pt")
        logits = torch.cat([adapter(batch)["class"] for batch in batches()[1]])
        expected[name] = {
            "logits": logits.double().round(decimals=5).tolist(),
            "said": adapter.explain(),
        }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def as_those_releases_did(logits):
    """ROID's prior correction on raw logits. It is no part of the state, and has since changed."""
    prior = logits.softmax(1).mean(0)
    smoothing = max(1 / size for size in logits.shape) / prior.max()
    return logits * (prior + smoothing) / (1 + smoothing * len(prior))


def their_baseline(self):
    """The label filter's baseline on this source. It too was no part of the state."""
    return np.array([0.339697, 0.328904, 0.3314])


@pytest.mark.parametrize(
    ("version", "name", "method"),
    [
        pytest.param(version, name, method, id=f"{version}-{name}")
        for version, methods in FORMATS.items()
        for name, method in [*methods.items(), ("plugin", Declared())]
    ],
)
def test_a_stored_state_goes_on(version, name, method, tmp_path, monkeypatch):
    monkeypatch.setattr("zoo_builtin.methods.online.roid._prior_corrected", as_those_releases_did)
    monkeypatch.setattr("zoo_builtin.methods.label_shift.mix_filter.Baseline.now", their_baseline)
    if name == "auto":  # The penalty that it then put on another mix. That is no state either.
        penalty = {1: 0.3, 2: 0.1}[version]
        monkeypatch.setattr("zoo_builtin.methods.label_shift.mix_filter.LEAST_PENALTY", penalty)
    stored = STORED / f"states-{version}" / f"{name}.pt"
    expected = json.loads(stored.with_name("expected.json").read_text())[name]
    adapter = zoo.Adapter(*model_and_source(tmp_path / "source"), method=method, device="cpu")
    fresh = torch.cat([adapter(batch)["class"] for batch in batches()[1]])
    adapter.load(stored)
    adapter.save("again.pt")
    for path in (stored, "again.pt"):
        with torch.inference_mode():
            adapter.load(path)
        logits = torch.cat([adapter(batch)["class"] for batch in batches()[1]])
        torch.testing.assert_close(logits, torch.tensor(expected["logits"]), rtol=0, atol=1e-3)
        if name == "auto":  # The next test has its later sentences.
            assert adapter.explain().split(".")[0] == expected["said"].split(".")[0]
        else:
            assert adapter.explain() == expected["said"]
    assert name in STATELESS or not torch.allclose(fresh, logits, atol=1e-2)


@pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="Its account of a correction is today's method's."
)
@pytest.mark.parametrize("version", FORMATS)
def test_a_stored_auto_explains_itself_as_it_did(version, tmp_path):
    folder = STORED / f"states-{version}"
    expected = json.loads((folder / "expected.json").read_text())["auto"]
    adapter = zoo.Adapter(*model_and_source(tmp_path / "source"), method="auto", device="cpu")
    adapter.load(folder / "auto.pt")
    for batch in batches()[1]:
        adapter(batch)
    assert adapter.explain() == expected["said"]


def test_other_options_and_damage_are_refused(tmp_path):
    model, _ = model_and_source(tmp_path / "source")
    adapter = zoo.Adapter(model, method="tent", device="cpu")
    with pytest.raises(zoo.ZooError, match=r"lr: 0\.1, and this adapter has null"):
        adapter.load(STORED / "states-1" / "tent.pt")
    adapter(batches()[0][0][:1])
    adapter.save("state.pt")
    content, image = Path("state.pt").read_bytes(), batches()[0][0][0]
    first_pixel = (torch.tensor(image.getpixel((0, 0))) / 255).numpy().tobytes()
    assert first_pixel in content
    Path("state.pt").write_bytes(content.replace(first_pixel, bytes(12)))
    with pytest.raises(zoo.ZooError, match="not a whole state"):
        adapter.load("state.pt")
