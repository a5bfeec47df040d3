"""What is promised: the exported names, the commands' flags, and the stored formats."""

import inspect
import re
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
from zoo.testing.trial import Trial

STORED = Path(__file__).parent / "stored"


def surface():
    """A line for each thing that a program, a recipe or a plugin can lean on."""
    for name in zoo.__all__:
        value = getattr(zoo, name)
        yield f"python {name}"
        members = {"": value}
        if inspect.isclass(value):
            own = {*vars(value), *getattr(value, "__dataclass_fields__", ())}
            public = sorted(n for n in own if n[0] != "_" or n == "__call__") * (name != "Logits")
            members = {f".{member}": getattr(value, member, None) for member in public}
            if name == "Adapter":
                members[".__init__"] = value.__init__
        for member, target in members.items():
            if inspect.isfunction(target):
                yield f"python {name}{member}({', '.join(inspect.signature(target).parameters)})"
            elif member:
                yield f"python {name}{member}"
    for name, command in get_command(app).commands.items():
        yield " ".join(["command", name, *(option.opts[0] for option in command.params)])
    for entry in registry.entries():
        if entry.package == registry.DISTRIBUTION:
            yield " ".join(
                [entry.kind, entry.name, *(field.name for field in fields(entry.load()))]
            )


def test_the_public_surface_is_pinned():
    """Lines may be added to the file, and optional arguments to a line. Nothing else."""
    assert list(surface()) == (STORED / "surface.txt").read_text().splitlines()


@pytest.mark.parametrize("line", (STORED / "state-1.txt").read_text().splitlines())
def test_each_key_of_a_state_dict_was_an_attribute_in_format_1(line):
    """The migration relies on it. A new key needs a default in `load_state_dict`."""
    name, *attributes = line.split()
    trial = Trial(registry.find("method", name).load()())
    (session := trial.session()).predict(trial.stream[:8])
    assert set(session.method.state_dict()) <= {re.split("[.:]", one)[0] for one in attributes}


def test_a_run_of_format_1_opens_whole():
    shutil.copytree(STORED / "run-1", "run")
    expected = pd.read_csv("run/results.csv")
    Path("run/results.csv").unlink()
    with pytest.raises(SystemExit, match=r"^0$"):
        zoo.cli.main(["report", "run"])
    pd.testing.assert_frame_equal(pd.read_csv("run/results.csv")[list(expected)], expected)
    assert "points above static" in Path("run/report.html").read_text()
    cell = RunFolder(Path("run")).manifest()["cells"][0]
    assert (
        len(RunFolder(Path("run")).arrays(cell["key"], "prediction/")["class"]) == expected["n"][0]
    )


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
