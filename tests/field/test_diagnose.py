"""`zoo diagnose` gives one finding, figures that agree with it, and a command that runs."""

import json
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

import zoo as library
from zoo.field.inspection import Inspection


@pytest.fixture
def model(own):
    return library.load(own.model)


@pytest.fixture
def estimating(monkeypatch):
    """Overrides fields of the estimator's report."""

    def override(**fields):
        usual = Inspection.estimate.func
        changed = property(lambda seen: replace(usual(seen), **fields))
        monkeypatch.setattr(Inspection, "estimate", changed)

    return override


@pytest.mark.parametrize(
    ("target", "finding", "command"),
    [
        ("clean", "none", "predict"),
        ("flat_fog", "appearance", "adapt"),
        ("rings", "mix", "adapt"),
        ("new", "unfamiliar", "label"),
    ],
)
def test_the_reference_gives_the_finding_that_the_source_does(model, own, target, finding, command):
    found, sourced = (
        library.diagnose(model, source, getattr(own, target)) for source in (None, own.source)
    )
    assert found.finding == finding and found.command.startswith(f"zoo {command} ")
    assert "--source" not in found.command and "--source" in sourced.command
    for name in ("explanation", "certainty", "class_mix", "estimated_accuracy", "unfamiliar"):
        assert getattr(found, name) == getattr(sourced, name)


def test_a_folder_of_one_class_is_another_mix_and_no_loss(model, own):
    found = library.diagnose(model, target=own.rings)
    assert "mix of classes" in found.explanation and "'Ring'" in found.explanation
    assert found.changes == [] and found.loss is None
    assert found.estimated_accuracy["value"] > 0.85


@pytest.mark.parametrize("target", ["rings", "flat_fog"])
def test_the_classes_are_those_that_predict_gives(model, own, target):
    answers = Counter(one.labels["class"] for one in library.predict(model, getattr(own, target)))
    mix = library.diagnose(model, target=getattr(own, target)).class_mix
    expected = {name: answers[name] / answers.total() for name in model.classes["class"]}
    assert {name: shares["target"] for name, shares in mix.items()} == pytest.approx(expected)


def test_the_terminal_has_the_jsons_sentences_and_figures(zoo, own, estimating):
    estimating(accuracy=0.312, low=0.2, high=0.45, cannot_tell=None)
    command = ("diagnose", own.model, "--target", own.flat_fog)
    text, found = zoo(*command).out, json.loads(zoo(*command, "--json").out)
    assert text.startswith(f"{found['explanation']}\n{found['certainty']}\n")
    assert text.endswith(f"{found['advice']}\n  {found['command']}\n")
    assert "31.2% (90% interval 20% to 45%)" in text
    assert found["loss"]["value"] == pytest.approx(found["source_accuracy"]["value"] - 0.312)
    assert f"loss: {100 * found['loss']['value']:.0f} points" in text


def test_there_is_no_figure_where_the_estimator_cannot_tell(zoo, own, estimating):
    estimating(accuracy=None, low=None, high=None, cannot_tell="The evidence conflicts.")
    command = ("diagnose", own.model, "--target", own.flat_fog)
    text, found = zoo(*command).out, json.loads(zoo(*command, "--json").out)
    assert found["estimated_accuracy"] is None and found["loss"] is None
    assert "The evidence conflicts." in text and "Estimated" not in text


def test_a_low_estimate_alone_asks_for_labels_and_shows_no_shift(model, own, estimating):
    estimating(accuracy=0.5, low=0.4, high=0.6, cannot_tell=None)
    found = library.diagnose(model, target=own.clean)
    assert (found.finding, found.shifted) == ("accuracy", False) and found.loss["low"] > 0
    assert found.command.startswith("zoo label ")


def test_the_next_command_runs_as_printed_and_replaces_no_file(zoo, own):
    Path("predictions.csv").write_text("mine")
    printed = zoo("diagnose", own.model, "--target", own.clean).out.splitlines()[-1]
    assert zoo(*shlex.split(printed)[1:]).status == 0
    assert Path("predictions.csv").read_text() == "mine" and Path("predictions-2.csv").exists()
