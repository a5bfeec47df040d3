"""The label-shift methods, on a simulated classifier that is calibrated by construction."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from zoo import Labelled, Source, Target
from zoo_builtin.methods.label_shift.bbse import Bbse
from zoo_builtin.methods.label_shift.em import Em
from zoo_builtin.methods.label_shift.flh_ftl import FlhFtl
from zoo_builtin.methods.label_shift.prior_filter import PriorFilter
from zoo_builtin.stats.label_statistics import temperature

CLASSES = 12
MODEL = SimpleNamespace(classes={"class": list(range(CLASSES))})
MODEL.eval = MODEL.requires_grad_ = lambda *_: MODEL


@dataclass
class Scores:
    logits: dict

    def __len__(self):
        return len(self.logits["class"])

    def __getitem__(self, positions):
        return Scores({"class": self.logits["class"][positions]})

    def split(self, size):
        return [SimpleNamespace(images=part) for part in self.logits["class"].split(size)]


def simulated(labels, seed=0):
    labels = torch.as_tensor(labels)
    noise = torch.randn(len(labels), CLASSES, generator=torch.Generator().manual_seed(seed))
    return Labelled(
        Scores({"class": 2 * (2 * torch.eye(CLASSES)[labels] + noise)}), {"class": labels}
    )


def started(options):
    source = simulated(np.arange(6000) % CLASSES, seed=1)
    return options.begin(MODEL, options.calibrate(MODEL, Source(source, source)))


def outputs(method, data, size=50):
    parts = data.batch.logits["class"].split(size)
    return torch.cat([method.predict(Scores({"class": part}))["class"] for part in parts])


def error(logits, data):
    return (logits.argmax(1) != data.labels["class"]).float().mean().item()


def tasks(length, count=2400):
    """Four tasks of three classes take turns."""
    return simulated(
        np.arange(count) // length % 4 * 3 + np.random.default_rng(0).integers(3, size=count)
    )


def test_the_temperature_undoes_overconfidence_and_never_sharpens():
    data = simulated(np.arange(6000) % CLASSES)
    logits, labels = data.batch.logits["class"], data.labels["class"]
    assert temperature(3 * logits, labels) == pytest.approx(3, rel=0.06)
    assert temperature(logits, logits.argmax(1)) == 1


@pytest.mark.parametrize("options", [Em(), Bbse(), FlhFtl()], ids=lambda m: type(m).__name__)
def test_estimators_find_a_fixed_mix(options):
    mix = np.array([0.5, 0.3, 0.2] + [0] * 9)
    data, method = (
        simulated(np.random.default_rng(0).choice(CLASSES, 4000, p=mix)),
        started(options),
    )
    method.fit(Target(stream=data.batch))
    assert error(outputs(method, data, 200), data) < 0.6 * error(data.batch.logits["class"], data)
    assert (method.offsets["class"].exp() / CLASSES).tolist() == pytest.approx(mix, abs=0.08)


def test_the_prior_filter_halves_the_errors_of_an_ordered_stream():
    data, method = tasks(600), started(PriorFilter())
    assert error(outputs(method, data), data) < 0.5 * error(data.batch.logits["class"], data)
    assert "9" in method.explain() or "100%" in method.explain()


def test_it_leaves_a_random_order_alone():
    data = simulated(np.random.default_rng(0).integers(CLASSES, size=3000))
    found = outputs(started(PriorFilter()), data)
    assert (found.argmax(1) != data.batch.logits["class"].argmax(1)).float().mean() < 0.003


def test_memory_and_looking_ahead_each_help_with_short_tasks():
    data = tasks(25)
    whole, *ablated = (
        error(outputs(started(PriorFilter(**options)), data), data)
        for options in ({}, {"memory": 0}, {"look_ahead": False})
    )
    assert whole < min(ablated) - 0.005


def test_without_looking_ahead_batches_do_not_matter():
    data = tasks(100, 400)
    one, many = (outputs(started(PriorFilter(look_ahead=False)), data, size) for size in (1, 64))
    torch.testing.assert_close(one, many, atol=1e-4, rtol=1e-4)


def test_an_unsure_model_of_many_classes_sees_no_shift_in_its_own_small_source():
    """As a published model is on a user's folder, whose labels are its own answers."""
    torch.manual_seed(0)
    logits = torch.randn(1240, 300) - 2 * (torch.arange(300) >= 20) + torch.randn(300)
    data = Labelled(Scores({"class": logits}), {"class": logits.argmax(1)})
    options = PriorFilter()
    stored = options.calibrate(lambda x: {"class": x}, Source(data[:216], data[216:240]))
    method = options.begin(MODEL, stored)
    assert error(outputs(method, data[240:]), data[240:]) < 0.01
    assert "for 0% of the images" in method.explain()
