"""The reference travels with the model, and never with another."""

import shutil
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

import zoo
from zoo.core import defaults
from zoo.engine.calibration import Calibrations
from zoo.engine.describing import with_taught
from zoo.engine.preparation import frozen_copy, parse_component
from zoo.engine.steps import part_name
from zoo.field.inspection import Inspection
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def model(own):
    return zoo.load(own.model)


def inspect(model, source, target):
    origin = source and SourceFolder(source, model, "cpu")
    return Inspection.of(model, origin, TargetFolder(target, model, True, origin, "cpu"), "cpu")


def test_train_stores_every_default_part_and_its_held_out_accuracy(model):
    defaults_ = [parse_component(zoo.Monitor, name, "") for name in defaults.REFERENCE_MONITORS]
    defaults_ += [parse_component(zoo.Method, name, "") for name in defaults.REFERENCE_METHODS]
    reference = model.reference
    assert set(reference.parts) == set(map(part_name, defaults_)) - {None}
    assert (reference.written_by, reference.fitted_by) == ("train", ())
    assert reference.class_counts == (54,) * 4 and len(reference.taught) == 216
    assert reference.is_measured and reference.accuracy[1] > 0.8
    assert deepcopy(model).reference is reference


def test_it_is_stored_whole_and_is_no_part_of_the_weights(model):
    zoo.save(model, "again.safetensors")
    again = zoo.load("again.safetensors").reference
    tensors = ("parts", "taught")
    for name, value in vars(model.reference).items():
        if name in tensors:
            torch.testing.assert_close(getattr(again, name), value, rtol=0, atol=0, equal_nan=True)
        else:
            assert getattr(again, name) == value
    zoo.Adapter(model, method="t3a").save("state.pt")
    model.reference = None
    zoo.Adapter(model, method="t3a").load("state.pt")


@pytest.mark.parametrize(
    "flags", [{"classes": ["Ring", "=1+1"]}, {"crop": 0.5}, {"mean": [0.1]}], ids=str
)
def test_other_outputs_or_preprocessing_leave_only_its_history(own, flags):
    reference = zoo.load(own.model, **flags).reference
    assert not reference.parts and reference.accuracy is None and len(reference.taught) == 216


def test_new_names_for_the_same_outputs_keep_it(own):
    assert zoo.load(own.model, classes=list("abcd")).reference.parts


def test_weights_changed_in_python_are_neither_saved_nor_served_with_it(model):
    model.heads["class"].bias[0] += 1
    zoo.save(model, "changed.safetensors")
    with safe_open("changed.safetensors", "pt") as file:
        assert [name for name in file.keys() if "|" in name] == ["reference|taught"]  # noqa: SIM118
    assert zoo.Adapter(model, method="static").status().shifted is None


class Counting(zoo.Monitor):
    reference_part = "counting/1"

    def calibrate(self, model, source):
        return {"images": torch.tensor(len(source.train))}

    def observe(self, batch, logits): ...

    def report(self): ...


class Inheriting(Counting): ...


class Overriding(Counting):
    def calibrate(self, model, source):
        return {"own": torch.tensor(1)}


def test_a_part_wins_over_the_source_which_never_stands_in_for_a_target(model, own):
    data = inspect(model, own.source, own.clean).source.data

    def read(component, **changes):
        frozen = frozen_copy(model, "cpu").model
        frozen.reference = replace(model.reference, **changes)
        found = Calibrations(frozen, lambda: (data, None)).of(component)
        return {name: int(value) for name, value in found.items()}

    stored = {"counting/1": {"images": torch.tensor(7)}}
    assert read(Counting()) == {"images": 216}
    assert read(Counting(), parts=stored) == read(Inheriting(), parts=stored) == {"images": 7}
    assert read(Overriding(), parts=stored, written_by="adapt") == {"own": 1}
    assert read(Counting(), written_by="adapt") == {}


def test_images_that_trained_a_model_do_not_pass_for_held_out_ones(model, own):
    assert inspect(model, None, own.source).is_taught.sum() == 216
    assert not inspect(model, None, own.clean).is_taught.any()
    module = torch.nn.Sequential(model.body, model.heads["class"])
    names, half = model.classes["class"], [0.5]
    foreign = zoo.load(module, classes=names, size=16, mean=half, std=half)
    assert inspect(foreign, own.source, own.clean).source_accuracy is None
    Path("parts").mkdir()
    Path("parts/train").symlink_to(own.source), Path("parts/val").symlink_to(own.rings)
    assert inspect(foreign, "parts", own.clean).source_accuracy.low > 0.9


def test_a_source_that_divides_anew_grades_only_by_images_that_training_left_out(model, own):
    shutil.copytree(own.source, "grown/train")
    shutil.copytree(own.source, "grown/val")
    source = inspect(model, "grown", own.clean).source
    assert source.is_held_out and len(source.data.validation) == 24
    model.reference = with_taught(model.reference, source.validation.batch)
    assert not inspect(model, "grown", own.clean).source.is_held_out


def test_an_older_file_has_none_and_reads_its_source(own, noise):
    older = zoo.load(STORED / "model-1.safetensors")
    assert older.reference is None and zoo.Adapter(older).status().shifted is None
    assert zoo.Adapter(older, noise).status().shifted is False
    with pytest.raises(zoo.ZooError, match="--source"):
        zoo.diagnose(older, None, noise)


def test_a_kept_model_gains_the_reference_of_its_source(model, own):
    model.reference = None
    kept = zoo.adapt(model, own.source, own.clean, labels=False)
    assert kept.verdict == "kept" and kept.model.reference.written_by == "export"
    assert kept.model.reference.class_counts == (54,) * 4
