from unittest import SkipTest

import pytest

import zoo
from zoo.core import registry

BUILT_IN = [entry for entry in registry.entries() if entry.package == registry.DISTRIBUTION]
NEED_FILES = {"cifar10_c", "cifar100_c", "imagenet_c", "emnist", "emnist_da", "idx", "mitstates"}
NEED_FILES |= {"imagenet_sample"}
"""tests/datasets checks these, on files that it writes."""
OPTIONS = {
    "pair_folders": "root: photos",
    "folder": "root: photos",
    "domain_folders": "root: photos",
    "unseen_classes": "seen: 4",
    "surprise": "lr: 0.01",
    "modular": "lr: 0.01",
}

FAULTY = """
import random
import numpy as np, torch
from PIL import Image
from torch import nn
from zoo import *

class Sound(Method):
    def predict(self, batch): return batch.logits

class Infinite(Method):
    def predict(self, batch): return {h: z / 0 for h, z in batch.logits.items()}

class NeedsTwo(Method):
    def predict(self, batch): return {h: z / z.std(0) for h, z in batch.logits.items()}

class Unseeded(Method):
    def predict(self, batch): return {h: z + random.random() for h, z in batch.logits.items()}

class Leaky(Method):
    seen = []
    def predict(self, batch):
        self.seen.append(batch)
        return {h: z + len(self.seen) for h, z in batch.logits.items()}

class Scribbles(Method):
    def predict(self, batch): return self.model(batch.images.mul_(0.5))

class Trespasses(Sound):
    def start(self): self._source.heads["class"].bias.add_(1)

class Thaws(Method):
    frozen_backbone = True
    def predict(self, batch): return self.model.train()(batch.images)

class Peeks(Method):
    causal = True
    def predict(self, batch): return {h: z - z.mean(0) for h, z in batch.logits.items()}

class Multiplies(Method):
    def predict(self, batch): return {h: z * z.softmax(1).mean(0) for h, z in batch.logits.items()}

class ReadsRows(Method):
    def predict(self, batch):
        rows = {h: nn.functional.normalize(head.weight) for h, head in self.model.heads.items()}
        return {h: batch.features @ own.T for h, own in rows.items()}

class Energy(Monitor):
    def start(self): self.scores = []
    def observe(self, batch, logits): self.scores += (-logits["class"].logsumexp(1)).tolist()
    def report(self): return Report(explanation="Energies.", image_scores=np.array(self.scores))

class Hooks(Sound):
    def export(self):
        self.model.body.register_forward_hook(lambda module, x, y: 2 * y)
        self.model.body[0].register_forward_hook(lambda module, x, y: 2 * y)
        return self.model

class Abstract(Method):
    pass

class Nan(Shift):
    def apply(self, split, rng): return split.alter(lambda x, g: (x - 2).sqrt(), rng)

class Squeezes(Shift):
    def apply(self, split, rng): return split.alter(lambda x, g: x.squeeze(), rng)

class Global(Shift):
    def apply(self, split, rng): return split.take(np.random.permutation(len(split)))

class Relabels(Shift):
    def apply(self, split, rng):
        split._data.labels["class"][:] = 0
        return split

class Overlaps(Holdout):
    def divide(self, data, rng): return Partition(*[np.arange(9)] * 3)

class Drifts(Holdout):
    def divide(self, data, rng):
        data.labels["class"][:] = 0
        return Partition(*np.array_split(np.random.permutation(len(data)), 3))

class Centre(nn.Module):
    def forward(self, x): return (x - x.mean(0) + random.random()).mean((2, 3))

class Sloppy(Backbone):
    def build(self, size):
        return Network(nn.Sequential(nn.ReLU(inplace=True), Centre()), 3, (0.5,) * 3, (1,) * 3)

class Narrow(Backbone):
    def build(self, size): return Network(nn.Flatten(), 7, (0,) * 3, (1,) * 3)

class Wrong(Dataset):
    def load(self):
        labels, classes = {"class": np.array([0, 5])}, {"class": ["a"]}
        mark = str(random.random())
        return Collection(read=Image.open, fingerprint=mark, labels=labels, classes=classes)
"""
FAULTS = {
    "methods": {
        "Infinite": ["outputs are finite"],
        "NeedsTwo": ["batches of one work"],
        "Unseeded": ["a seed reproduces"],
        "Leaky": ["reset restores"],
        "Scribbles": ["inputs stay unchanged"],
        "Trespasses": ["the source model stays unchanged"],
        "Thaws": ["the backbone is frozen"],
        "Peeks": ["it is causal"],
        "Multiplies": ["an offset of the logits changes nothing"],
        "ReadsRows": ["an offset of the logits changes nothing"],
        "Hooks": ["an export reloads"],
        "Abstract": ["imports"],
        "Sound": [],
    },
    "monitors": {"Energy": ["an offset of the logits changes nothing"]},
    "shifts": {
        "Nan": ["outputs are finite"],
        "Squeezes": ["batches of one work"],
        "Global": ["a seed reproduces"],
        "Relabels": ["inputs stay unchanged"],
        "Overlaps": ["parts are disjoint"],
        "Drifts": ["a seed reproduces the parts", "labels stay unchanged"],
    },
    "backbones": {
        "Sloppy": ["batches of one work", "a seed reproduces", "inputs stay unchanged"],
        "Narrow": ["outputs are finite"],
    },
    "datasets": {"Wrong": ["labels fit the classes", "images open", "loading reproduces"]},
}


@pytest.mark.parametrize("name", [e.name for e in BUILT_IN if e.name not in NEED_FILES])
def test_built_ins_conform(name, photos):
    for check in zoo.checks(name, OPTIONS.get(name, "")):
        try:
            check()
        except SkipTest as reason:
            assert str(reason) in ("It does not claim so.", "It exports no model.")


@pytest.mark.parametrize(
    ("kind", "name"), [(k, name) for k, names in FAULTS.items() for name in names]
)
def test_each_check_can_fail(zoo, install, kind, name):
    install("faulty", FAULTY, **{kind: {"suspect": name}})
    finished = zoo("check", "suspect")
    assert finished.status == bool(FAULTS[kind][name])
    assert all(f"FAILED   {check}:" in finished.out for check in FAULTS[kind][name]), finished.out
