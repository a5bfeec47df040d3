"""An answer depends only on the image and the model: not on neighbours, batch or cache."""

import os
import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import zoo
from zoo import load
from zoo.models.file import preprocessing

FILES = {
    "photo.jpg": ((300, 200, 3), "u1", 255),
    "small.png": ((9, 14, 4), "u1", 255),
    "strip.png": ((1, 900), "u1", 255),
    "10-bit.png": ((20, 20), "u2", 1000),
    "12-bit.png": ((20, 20), "u2", 4000),
    "16-bit.tif": ((20, 20), "u2", 65000),
    "32-bit.tif": ((20, 20), "i4", 10**6),
    "unit.tif": ((20, 20), "f4", 1),
    "float.tif": ((20, 20), "f4", 900),
}


def network(**options):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 5, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3)
    model = zoo.load(nn.Sequential(*layers), size=12, crop=0.9, mean=[0.5], std=[0.2], **options)
    model.crop_mode = "center"
    return model


def confidences(model, folder):
    found = zoo.predict(model, folder, device="cpu")
    return {Path(one.path).name: one.confidences["class"] for one in found}


@pytest.fixture(scope="module", params=[None, (0, 4096)], ids=["no range", "recorded range"])
def alone(request, tmp_path_factory):
    """A model, its adapter, a folder of all kinds of file, and the answer for each by itself."""
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    model = network(pixel_range=request.param)
    adapter = zoo.Adapter(model, method="static", device="cpu")
    for name, (shape, dtype, top) in FILES.items():
        Image.fromarray((top * rng.random(shape)).astype(dtype)).save(folder / name)
    answers = {name: adapter(folder / name)["class"].softmax(1).max().item() for name in FILES}
    return model, adapter, folder, answers


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(names=st.lists(st.sampled_from(list(FILES)), min_size=1, max_size=12), cold=st.booleans())
def test_an_image_has_one_answer_in_any_company(alone, monkeypatch, names, cold):
    model, adapter, files, answers = alone
    expected = pytest.approx([answers[name] for name in names], abs=1e-5)
    if cold:
        monkeypatch.setenv("ZOO_CACHE", mkdtemp(dir=Path.cwd()))
    folder = Path(mkdtemp(dir=Path.cwd()))
    paths = [shutil.copy(files / name, folder / f"{n:02}-{name}") for n, name in enumerate(names)]
    for _ in range(2):
        assert list(confidences(model, folder).values()) == expected
    assert adapter(paths)["class"].softmax(1).amax(1).tolist() == expected


def test_a_file_rewritten_at_the_same_size_and_time_gets_a_new_answer():
    model, found = network(), []
    for shade in (10, 200):
        Image.new("L", (12, 12), shade).save("image.bmp")
        os.utime("image.bmp", (0, 0))
        found.append(confidences(model, "image.bmp"))
    assert found[0] != found[1]


def write_exposures(folder, count, tops):
    rng = np.random.default_rng(0)
    for name, top in tops.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            values = (top * rng.random((8, 8))).astype("u2")
            Image.fromarray(values).save(Path(folder, name, f"{number}.png"))


def test_the_training_images_range_travels_with_the_model():
    write_exposures("source", 20, {"bright": 4095, "dim": 255})
    write_exposures("target", 10, {"dim": 250})
    trained = zoo.train("source", backbone="cnn5_bn", size=8, epochs=10, device="cpu")
    zoo.save(trained, "model.safetensors")
    model = zoo.load("model.safetensors")
    assert model.pixel_ranges == preprocessing(model)["pixel_ranges"] == {"integer": (0, 4096)}
    assert {one.labels["class"] for one in zoo.predict(model, "target")} == {"dim"}
    array = np.asarray(Image.open("target/dim/0.png"))
    assert zoo.Adapter(model, method="static")(array)["class"].argmax() == 1
    adapted = zoo.adapt(model, target="target", method="adabn", labels=False).model
    assert adapted.pixel_ranges == model.pixel_ranges


def test_the_commands_take_a_stated_range(zoo):
    write_exposures("d", 4, {"bright": 4095, "dim": 255})
    small = ("--backbone", "cnn5_bn", "--size", "8", "--epochs", "1")
    said = zoo("train", "d", *small, "--pixel-range", "-160", "240", "--out", "model.safetensors")
    assert "-160 to 240, and is clipped" in said.err
    assert load("model.safetensors").pixel_ranges["integer"] == (-160, 240)
    zoo("predict", "model.safetensors", "d", "--out", "recorded.csv")
    zoo("predict", "model.safetensors", "d", "--pixel-range", "0", "4096", "--out", "stated.csv")
    assert Path("stated.csv").read_text() != Path("recorded.csv").read_text()


def test_a_recipe_fixes_the_range_and_a_trained_backbone_keeps_its_own():
    def source_model(name, data, backbone, epochs):
        Path(f"{name}.yaml").write_text(
            f"data: {{use: folder, root: {data}, size: 8}}\nholdout: seen_pairs\n"
            f"backbone: {backbone}\ntrain: {{epochs: {epochs}}}\nshifts: [iid]\nmethods: [static]\n"
        )
        zoo.run(f"{name}.yaml", out=name, device="cpu")
        return zoo.from_run(name, device="cpu")

    write_exposures("12-bit", 10, {"bright": 4095, "dim": 255})
    write_exposures("darker", 10, {"bright": 1000, "dim": 60})
    first = source_model("first", "12-bit", "cnn5_bn", 1)
    zoo.save(first, "model.safetensors")
    second = source_model("second", "darker", "{use: trained, file: model.safetensors}", 0)
    assert first.pixel_ranges == second.pixel_ranges == {"integer": (0, 4096)}


@pytest.mark.parametrize("stated", [(5, 5), (9, 0), (0, float("inf")), (1,)])
def test_a_range_that_is_none_is_refused(stated):
    with pytest.raises(zoo.ZooError, match="pixel range"):
        network(pixel_range=stated)
