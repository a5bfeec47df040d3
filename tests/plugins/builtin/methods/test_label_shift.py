"""The label-shift methods, on a simulated classifier that is calibrated by construction."""

from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from zoo import Labelled, Source, Target
from zoo_builtin.methods.label_shift.bbse import Bbse
from zoo_builtin.methods.label_shift.em import Em
from zoo_builtin.methods.label_shift.flh_ftl import FlhFtl
from zoo_builtin.methods.label_shift.mix_filter import MixFilter, calibrate_filter
from zoo_builtin.methods.label_shift.prior_filter import PriorFilter
from zoo_builtin.stats.label_statistics import temperature

CLASSES = 12
MODEL = SimpleNamespace(classes={"class": list(range(CLASSES))})
MODEL.eval = MODEL.requires_grad_ = lambda *_: MODEL


@dataclass
class Scores:
    logits: dict
    images: torch.Tensor

    def __len__(self):
        return len(self.logits["class"])

    def __getitem__(self, positions):
        return Scores({"class": self.logits["class"][positions]}, self.images[positions])

    def split(self, size):
        return [self[first : first + size] for first in range(0, len(self), size)]


def with_images(logits, labels, seed=0):
    images = torch.rand(len(labels), 3, 8, 8, generator=torch.Generator().manual_seed(seed))
    return Labelled(Scores({"class": logits}, images), {"class": labels})


def simulated(labels, seed=0):
    labels = torch.as_tensor(labels)
    noise = torch.randn(len(labels), CLASSES, generator=torch.Generator().manual_seed(seed))
    return with_images(2 * (2 * torch.eye(CLASSES)[labels] + noise), labels, seed)


def faded(data, favoured=0):
    """Paler images, of which the model is less sure, and which it takes for one class."""
    logits = data.batch.logits["class"] / 2 + 2 * torch.eye(CLASSES)[favoured]
    return Labelled(Scores({"class": logits}, data.batch.images / (3 + 9 * favoured)), data.labels)


@cache
def calibration(kind):
    source = simulated(np.arange(6000) % CLASSES, seed=1)
    return kind().calibrate(MODEL, Source(source, source))


def started(options):
    return options.begin(MODEL, calibration(type(options)))


def outputs(method, data, size=50):
    return torch.cat([method.predict(part)["class"] for part in data.batch.split(size)])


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
    data = with_images(logits, logits.argmax(1))
    options = PriorFilter()
    stored = options.calibrate(lambda x: {"class": x}, Source(data[:216], data[216:240]))
    method = options.begin(MODEL, stored)
    assert error(outputs(method, data[240:]), data[240:]) == 0
    assert "for 0% of the images" in method.explain()


def gain(method, data):
    return error(data.batch.logits["class"], data) - error(outputs(method, data), data)


def shuffled(classes=CLASSES, count=600):
    return simulated(np.random.default_rng(0).integers(classes, size=count))


def test_a_steady_mix_of_unchanged_images_is_followed():
    assert gain(started(PriorFilter()), shuffled(3)) > 0.1


def test_the_bias_that_changed_images_bring_is_no_mix_and_their_order_still_helps():
    method = started(PriorFilter())
    for data in (shuffled(), faded(shuffled()), faded(shuffled(), 1), shuffled()):
        assert abs(gain(method, data)) < 0.01
    assert gain(started(PriorFilter()), faded(tasks(100, 1200))) > 0.1


def test_unusual_validation_images_do_not_make_a_mix():
    """As when they show a new kind of one class, which the model takes for another."""
    train, validation = simulated(np.arange(600) % CLASSES, 1), shuffled()
    labels = validation.labels["class"]
    validation.batch.logits["class"][labels < 3, 3] += 6
    options = PriorFilter()
    method = options.begin(MODEL, options.calibrate(MODEL, Source(train, validation)))
    assert gain(method, shuffled()) == 0


@pytest.mark.parametrize("images", [3, 24, 100])
def test_a_tiny_source_of_the_models_own_answers_changes_none_of_them(images):
    logits = shuffled().batch.logits["class"]
    data, options = with_images(logits, logits.argmax(1)), PriorFilter()
    source = Source(data[1:images], data[:1], labels_are_answers=True, is_held_out=False)
    stored = calibrate_filter(MODEL, source)
    posteriors, _ = MixFilter(options, stored).update({"class": logits})
    assert posteriors["class"].argmax(1).equal(logits.argmax(1))
    assert max(tensor.numel() for tensor in stored.values()) == CLASSES


def test_a_state_goes_on_in_the_middle_of_changed_images():
    data, first, second = faded(tasks(50, 400)), started(PriorFilter()), started(PriorFilter())
    outputs(first, data[:200])
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(outputs(second, data[200:]), outputs(first, data[200:]))
