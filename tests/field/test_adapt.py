"""What `zoo adapt` does to the classes that are rare or absent, and to confidence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import zoo
from zoo_builtin.methods.auto.method import Auto
from zoo_builtin.methods.static import Static


@pytest.fixture
def model(own):
    return zoo.load(own.model)


def recalls(model, folder):
    found = list(zoo.predict(model, folder, device="cpu"))
    labels = np.array([Path(one.path).parent.name for one in found])
    answers = [one.labels["class"].lower() for one in found]
    return pd.Series(np.char.lower(labels) == answers).groupby(labels).mean()


def twenty_labels(model, folder):
    zoo.label(model, folder, budget=20, out="labels.csv")
    table = pd.read_csv("labels.csv", dtype=str)
    table["class"] = [Path(path).parent.name for path in table["path"]]
    table.to_csv("labels.csv", index=False)
    return "labels.csv"


def test_a_site_at_95_to_5_keeps_its_rare_class_and_labels_only_add(model, own, lopsided):
    alone = zoo.adapt(model, target=lopsided, labels=False).model
    taught = zoo.adapt(model, target=lopsided, labels=twenty_labels(model, lopsided)).model
    before, without, with_labels = (recalls(one, lopsided) for one in (model, alone, taught))
    assert (without >= before - 0.05).all() and (with_labels >= without - 0.02).all()
    assert with_labels.mean() > before.mean() + 0.2
    before, with_labels = (recalls(one, own.more_fog) for one in (model, taught))
    assert with_labels.mean() >= before.mean()


def test_a_clean_folder_of_one_class_is_no_loss_and_becomes_the_normal_mix(model, own):
    found = zoo.adapt(model, target=own.rings, labels=False)
    low, high = found.intervals["after"]
    assert found.after > 0.85 and low <= recalls(found.model, own.rings).min() == high == 1
    assert zoo.diagnose(model, target=own.rings).shifted
    assert not zoo.diagnose(found.model, target=own.rings).shifted


class FarTooSure(Static):
    def export(self):
        self.model.heads["class"].weight.mul_(50)
        return self.model


@pytest.mark.parametrize("labels", [False, True])
def test_confidence_is_never_rescaled(model, own, labels):
    found = zoo.adapt(model, target=own.fog, method=FarTooSure(), labels=labels)
    torch.testing.assert_close(found.model.heads["class"].weight, 50 * model.heads["class"].weight)
    assert found.confidence > 0.9


@pytest.fixture
def idle_auto(monkeypatch):
    monkeypatch.setattr(Auto, "fit", lambda self, target: None)
    monkeypatch.setattr(Auto, "export", lambda self: self.model)
    monkeypatch.setattr(Auto, "explain", lambda self: "")


def test_a_labelled_folder_grades_both_models_on_the_same_images(model, own, idle_auto):
    found = zoo.adapt(model, target=own.fog)
    assert found.held_out == 28 and found.after - found.before == pytest.approx(found.gain)
    assert found.gain > 0.2


def test_labels_teach_where_adapting_without_them_does_not_help(model, own, idle_auto):
    found = zoo.adapt(model, target=own.fog, labels=twenty_labels(model, own.fog))
    assert found.verdict == "adapted" and "no answer would change" in found.reason
    assert found.basis == "labels" and 0 < found.held_out < 20
    assert len(found.model.reference.taught) == 216 + 20 - found.held_out
    assert recalls(found.model, own.more_fog).mean() > recalls(model, own.more_fog).mean() + 0.2
