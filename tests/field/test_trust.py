"""`zoo adapt` checks its work, and `zoo diagnose` says what is true."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import zoo as library
from zoo_builtin.methods.auto.method import Auto


@pytest.fixture
def model(own):
    return library.load(own.model)


@pytest.fixture
def harmful_auto(monkeypatch):
    def export(self):
        self.model.heads["class"].bias[0] += 100
        return self.model

    monkeypatch.setattr(Auto, "export", export)


def test_the_verdict_has_true_figures_for_target_and_source(zoo, own, accuracy):
    options = ["--source", own.source, "--target", own.fog, "--no-labels", "--json"]
    finished = zoo("adapt", own.model, *options, "--out", "a.safetensors")
    found = json.loads(finished.out)
    assert (found["verdict"], found["basis"]) == ("adapted", "estimate")
    for name, file, folder in (
        ("before", own.model, own.fog),
        ("after", "a.safetensors", own.fog),
        ("source_before", own.model, own.clean),
        ("source_after", "a.safetensors", own.clean),
    ):
        low, high = found["intervals"][name]
        assert low <= found[name] <= high
        assert found[name] == pytest.approx(accuracy(file, folder), abs=0.2)
    assert ("On source images" in finished.err) == (found["source_after"] < found["source_before"])
    confidences = [
        p.confidences["class"] for p in library.predict(library.load("a.safetensors"), own.fog)
    ]
    assert np.mean(confidences) == pytest.approx(found["confidence"], abs=1e-3)


def test_the_default_keeps_a_model_that_it_would_harm(model, own, harmful_auto):
    found = library.adapt(model, own.source, own.clean, labels=False)
    assert found.verdict == "kept" and "no clear gain" in found.reason
    assert (found.after, found.source_after) == (found.before, found.source_before)
    torch.testing.assert_close(found.model.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_named_method_is_obeyed_with_a_warning(model, own, harmful_auto):
    found = library.adapt(model, own.source, own.clean, labels=False, method="auto")
    assert found.verdict == "adapted" and found.after < 0.6 < found.before
    harm, recall, source = found.warnings
    assert "probably did harm" in harm and "Recall" in recall and "On source images" in source
    assert "asked for" in found.reason and found.confidence == 1  # It is never rescaled.


def test_teaching_one_class_keeps_the_others_unless_asked(model, own, accuracy):
    shutil.copytree(own.new / "fork", "forks/fork")
    for forget in (False, True):
        found = library.adapt(model, own.source, "forks", forget=forget)
        library.save(found.model, f"{forget}.safetensors")
        assert "15 labelled images" in found.explanation or forget
        assert accuracy(f"{forget}.safetensors", "forks") > 0.9
    before = accuracy(own.model, own.clean)
    assert accuracy("False.safetensors", own.clean) >= before - 0.03
    assert accuracy("True.safetensors", own.clean) < before - 0.1


def gratings(folder, angles, count, seed):
    """A class for each angle, in degrees, with random spacing, phase and contrast."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:16, :16]
    for angle in angles:
        across = x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))
        Path(folder, str(angle)).mkdir(parents=True)
        for place in range(count):
            wave = np.sin(across * rng.uniform(0.8, 1.5) + rng.uniform(0, 7))
            pixels = 128 + wave[..., None] * rng.uniform(20, 110, 3) + rng.normal(0, 6, (16, 16, 3))
            Image.fromarray(pixels.clip(0, 255).astype("u1")).save(f"{folder}/{angle}/{place}.png")
    return folder


def test_a_new_class_that_the_features_confuse_with_an_old_one_is_learned(accuracy):
    source, new = gratings("source", (0, 90), 150, 0), gratings("new", (20,), 15, 1)
    model = library.train(source, backbone="cnn5_bn", size=16, epochs=6)
    found = library.adapt(model, source, new, class_from="outer")
    assert "whole network" in found.explanation and "source images" in found.explanation
    library.save(found.model, "taught.safetensors")
    assert accuracy("taught.safetensors", gratings("old", (0, 90), 50, 2)) >= 0.97
    assert accuracy("taught.safetensors", gratings("more", (20,), 50, 3)) > 0.8


def test_unrelated_images_are_no_change_of_appearance(zoo, model, own, noise):
    found = library.diagnose(model, own.source, noise)
    assert found.level == "high" and found.unfamiliar > 0.5 and "Do not adapt" in found.advice
    assert found.estimated_accuracy is None
    kept = library.adapt(model, own.source, noise)
    assert kept.verdict == "kept" and "resemble no class" in kept.reason
    assert library.diagnose(model, own.source, own.flat_fog).unfamiliar < 0.2


def test_predict_marks_unfamiliar_images_and_changes_no_answer(zoo, own):
    assert zoo("predict", own.model, own.new, "--out", "a.csv", "--source", own.source).status == 0
    zoo("predict", own.model, own.new, "--out", "b.csv")
    marked = pd.read_csv("a.csv")
    pd.testing.assert_frame_equal(marked.drop(columns="unfamiliar"), pd.read_csv("b.csv"))
    shares = marked.groupby(marked["path"].str.contains("/fork/"))["unfamiliar"].mean()
    assert shares[True] > 0.8 and shares[False] < 0.3


@pytest.mark.parametrize("frames", [2, 10])
def test_frames_of_clean_scenes_raise_no_alarm(model, own, frames):
    rng, folder = np.random.default_rng(0), Path("frames")
    folder.mkdir()
    for place, path in enumerate(own.clean.glob("*/*")):
        for frame in range(frames):
            pixels = np.array(Image.open(path)) + rng.normal(0, 0.3, (32, 32, 3)).round()
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(
                folder / f"{place}-{frame}.png"
            )
    found = library.diagnose(model, own.source, folder)
    assert not found.shifted and found.images == 80 * frames and 60 < found.scenes <= 80


def test_the_page_says_what_changed_and_what_it_costs(zoo, own):
    options = ["--source", own.source, "--target", own.flat_fog, "--out", "p.html", "--json"]
    found = json.loads(zoo("diagnose", own.model, *options).out)
    assert {"brighter", "lower in contrast"} <= set(found["changes"])
    assert sum(own["target"] for own in found["class_mix"].values()) == pytest.approx(1, abs=0.01)
    loss = found["source_accuracy"]["value"] - found["estimated_accuracy"]["value"]
    page = Path("p.html").read_text()
    assert loss > 0.4 and f"{100 * loss:.0f} <small>points" in page
    assert "brighter" in page and found["finding"] == "appearance"
