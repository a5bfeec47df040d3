import gc
import os
import sys
import textwrap
from collections import OrderedDict
from importlib import invalidate_caches
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import settings
from PIL import Image
from torch import nn

from zoo import Backbone, Collection, Model, Network, Split, Training
from zoo.bench import planner
from zoo.cli import main
from zoo.core import identity, registry, source_code
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo.data.images import Images, Pixels
from zoo_builtin.datasets.glyphs import Glyphs

pytest_plugins = ["tests.browser"]

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Read once, when Triton is first imported.

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers, and what they start, share the cores.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

TINY = """\
data: {use: glyphs, size: 12, per_pair: 5, styles: 2}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 2, batch_size: 32}
shifts: [iid]
methods: [static]
batch_size: 31
"""
"""Its 94 test images end in a batch of one. With 7 images of each of 47 classes to train on, its
model stays near chance, so a test that reads or compares its answers also takes `learns`."""


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all of torch and transformers again.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _isolated(shared_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(shared_cache))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def charts():
    """Has reports draw their charts. Others skip that, as it takes most of a tiny run's time."""


@pytest.fixture(autouse=True)
def _without_charts(request, monkeypatch):
    if "charts" not in request.fixturenames:
        monkeypatch.setattr("zoo.bench.report.page.figures", lambda contents: {})


@pytest.fixture
def own_cache(_isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def zoo(capsys):
    """Runs the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return Finished(exit_.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY)
    return tmp_path / "tiny.yaml"


@pytest.fixture(scope="session")
def patterns(tmp_path_factory):
    """A table of 470 images. Each is the sum of its class's pattern and its attribute's.

    The noise lies along the patterns too, so the best classifier still misses one class in ten.
    """
    folder, rng = tmp_path_factory.mktemp("patterns"), np.random.default_rng(0)
    shapes = rng.normal(0, 18, (7, 4, 4, 3)).repeat(3, 1).repeat(3, 2)
    rows = [(f"{place}.png", place % 5, place % 2) for place in range(470)]
    for name, label, attribute in rows:
        weights = rng.normal(0, 0.35, 7)
        weights[[label, 5 + attribute]] += 1
        pixels = 128 + np.tensordot(weights, shapes, 1)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
    pd.DataFrame(rows, columns=["path", "class", "attribute"]).to_csv(folder / "a.csv", index=False)
    return folder / "a.csv"


@pytest.fixture
def learns(tiny, patterns):
    """Gives the tiny recipe as many images of 5 classes, which its model learns to over 70%."""
    recipe = yaml.safe_load(TINY) | {"data": {"use": "folder", "root": str(patterns), "size": 12}}
    recipe["train"]["batch_size"] = 12  # Running statistics need some 50 steps to settle.
    tiny.write_text(yaml.safe_dump(recipe))


@pytest.fixture
def run(zoo, tiny):
    """Runs the tiny recipe with overrides, and gives its results."""

    def run(*overrides, out="out", status=0):
        finished = zoo("run", tiny, *overrides, "--out", out, "--device", "cpu")
        assert finished.status == status, finished.err
        return pd.read_csv(Path(out, "results.csv"))

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a one-module package, whose entry points are given as kind={name: class}."""
    site, modules = tmp_path / "site", []

    def forget():
        invalidate_caches()
        for module in modules:
            sys.modules.pop(module, None)
        caches = (registry.offered, identity.code_version, planner._hash)
        for cached in (
            *caches,
            source_code.syntax,
            source_code._locate,
            source_code._find_spec,
            source_code._imports,
        ):
            cached.cache_clear()

    def install(package, code, **kinds):
        info = site / f"{package}-1.0.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        groups = [
            f"[zoo.{kind}]\n" + "".join(f"{name} = {package}:{to}\n" for name, to in points.items())
            for kind, points in kinds.items()
        ]
        (info / "entry_points.txt").write_text("\n".join(groups))
        (site / f"{package}.py").write_text(textwrap.dedent(code))
        modules.append(package)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        monkeypatch.syspath_prepend(site)
        forget()

    yield install
    forget()


@pytest.fixture(scope="session")
def make_split():
    """Makes a split of all the images, from label columns and optional (N, H, W, 3) pixels."""

    def make(labels, pixels=None):
        labels = {head: np.asarray(column) for head, column in labels.items()}
        index = np.arange(len(labels["class"]))
        if pixels is None:
            pixels = np.zeros((len(index), 1, 1, 3), np.uint8)
        data = Collection(
            read=lambda place: Image.fromarray(pixels[place]),
            fingerprint="",
            labels=labels,
            classes={h: [str(k) for k in range(column.max() + 1)] for h, column in labels.items()},
        )
        return Split(data, Images(Pixels(pixels, torch.device("cpu")), index, 0 * index))

    return make


class Reader(Backbone):
    """Three narrow convolutions and a linear layer, each with batch normalisation."""

    def build(self, size):
        def stage(*layers):
            return nn.Sequential(*layers, nn.ReLU())

        stages = OrderedDict(
            conv1=stage(nn.Conv2d(3, 12, 3, 2, 1), nn.BatchNorm2d(12)),
            conv2=stage(nn.Conv2d(12, 24, 3, 2, 1), nn.BatchNorm2d(24)),
            conv3=stage(nn.Conv2d(24, 24, 3, 1, 1), nn.BatchNorm2d(24)),
            fc1=stage(nn.Flatten(), nn.Linear(24 * (size // 4) ** 2, 32), nn.BatchNorm1d(32)),
        )
        return Network(nn.Sequential(stages), 32, (0.5,) * 3, (0.5,) * 3)


@pytest.fixture(scope="session")
def digits(make_split):
    """2,400 drawn digits of 16 px, shuffled. `learned` has met only the first 1,200."""
    glyphs = Glyphs(per_pair=120, styles=2).load()
    places = np.random.default_rng(0).permutation(np.flatnonzero(glyphs.labels["class"] < 10))
    pixels = [glyphs.read(place).resize((16, 16)).convert("RGB") for place in places]
    return make_split({"class": glyphs.labels["class"][places]}, np.stack(pixels))


@pytest.fixture(scope="session")
def learned(digits):
    """A model that reads over 80% of new digits, for tests of gain. It is shared: copy it.

    It trains in float64, so that a processor's rounding does not grow into another model.
    """
    torch.manual_seed(0)
    model, epochs = Model(Reader(), 16, digits.classes), 8
    data = labelled(digits.take(np.arange(1200)), Activations(model))
    steps = torch.optim.Adam(model.train().double().parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(steps, epochs)
    for _ in range(epochs):
        for positions in torch.randperm(len(data)).split(40):
            part = data[positions.numpy()]
            Training().loss(model, part.batch.images.double(), part.labels).backward()
            steps.step()
            steps.zero_grad()
        schedule.step()
    return model.float().eval().requires_grad_(False)


@pytest.fixture
def photos(tmp_path):
    """A folder laid out like the MIT-States download: 3 classes, 3 attributes, 6 images each."""
    rng = np.random.default_rng(0)
    for attribute in ("dry", "old", "wet"):
        for noun in ("cat", "dog", "log"):
            folder = tmp_path / "photos" / "release_dataset" / "images" / f"{attribute} {noun}"
            folder.mkdir(parents=True)
            for number in range(6):
                pixels = rng.integers(0, 256, (10, 14, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(folder / f"{number}.png")
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return folder
