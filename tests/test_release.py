"""What is promised: the names and flags that the released docs show, and the stored formats."""

import inspect
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from typer.main import get_command

import zoo
from zoo.bench.store import RunFolder
from zoo.cli.app import app
from zoo.core import registry

STORED = Path(__file__).parent / "stored"


def parameters_of(kind, name):
    """Of a Python name, a command or a component. Raises if there is no such thing."""
    if kind == "command":
        return {option.opts[0] for option in get_command(app).commands[name].params}
    if kind != "python":
        return {field.name for field in fields(registry.find(kind, name).load())}
    owner, _, member = name.partition(".")
    value = getattr(zoo, owner)
    if member in getattr(value, "__dataclass_fields__", ()):
        return set()
    value = getattr(value, member) if member else value
    return set(inspect.signature(value).parameters) if inspect.isfunction(value) else set()


def test_what_the_released_docs_show_is_still_there():
    """A word leaves the file only with an upgrade step in the changelog."""
    for line in (STORED / "documented.txt").read_text().splitlines():
        kind, name, *parameters = line.split()
        assert set(parameters) <= parameters_of(kind, name), line


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_run_opens_whole(version):
    shutil.copytree(STORED / f"run-{version}", "run")
    expected = pd.read_csv("run/results.csv")
    Path("run/results.csv").unlink()
    with pytest.raises(SystemExit, match=r"^0$"):
        zoo.cli.main(["report", "run"])
    pd.testing.assert_frame_equal(pd.read_csv("run/results.csv")[list(expected)], expected)
    phrase = ["points above static", "source-tuned", "<th>gaussian_noise</th>"][version - 1]
    assert phrase in Path("run/report.html").read_text()
    cell = RunFolder(Path("run")).manifest()["cells"][0]
    assert (
        len(RunFolder(Path("run")).arrays(cell["key"], "prediction/")["class"]) == expected["n"][0]
    )


def test_a_stored_tuned_run_keeps_its_selection_and_gives_its_models():
    shutil.copytree(STORED / "run-2", "run")
    expected = pd.read_csv("run/tuning.csv")
    Path("run/tuning.csv").unlink()
    with pytest.raises(SystemExit, match=r"^0$"):
        zoo.cli.main(["report", "run"])
    pd.testing.assert_frame_equal(pd.read_csv("run/tuning.csv")[list(expected)], expected)
    source, tuned = (
        zoo.from_run("run", where, device="cpu").state_dict() for where in ({}, {"method": "tent"})
    )
    assert any(not own.equal(tuned[name]) for name, own in source.items())


def test_a_model_of_format_1_predicts_as_it_did():
    model = zoo.load(STORED / "model-1.safetensors")
    assert (model.classes, model.size, model.crop) == ({"class": ["cat", "dog"]}, 32, 0.875)
    logits = model(torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32))["class"]
    assert logits[0].tolist() == pytest.approx([-0.15038, -0.07156], abs=1e-4)


def test_a_model_of_format_2_opens_whole_and_keeps_all_when_saved_again():
    def build():
        layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(4, 2))

    stored = zoo.load(build(), weights=STORED / "module-2.safetensors")
    zoo.save(stored, "again.safetensors")
    Image.fromarray(np.arange(4000, dtype="u2").reshape(50, 80)).save("12-bit.png")
    for model in (stored, zoo.load(build(), weights="again.safetensors")):
        assert (model.classes, model.aliases) == ({"class": ["cat", "dog"]}, {"puss": "cat"})
        assert (model.shape, model.crop, model.crop_mode) == ((12, 16), 0.875, "center")
        assert (model.interpolation, model.pixel_ranges) == ("bilinear", {})
        (found,) = zoo.predict(model, "12-bit.png", device="cpu")
        assert found.confidences["class"] == pytest.approx(0.530623, abs=1e-5)


def test_an_adapters_state_of_format_1_goes_on():
    adapter = zoo.Adapter(zoo.load(STORED / "model-1.safetensors"), method="t3a")
    adapter.load(STORED / "state-1.pt")
    logits = adapter(torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32))["class"]
    assert logits[0].tolist() == pytest.approx([-0.81757, 5.50944], abs=1e-4)
