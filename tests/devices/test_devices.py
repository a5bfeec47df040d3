"""Every built-in on a fake accelerator and, where there is one, on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from zoo import Backbone, Method, Model, Shift
from zoo.bench.runner import cell
from zoo.core import registry
from zoo.core.device import move_to
from zoo.data.splits import draw
from zoo.engine.preparation import parse_component
from zoo.testing import devices
from zoo.testing.bench import CLASSES, sample
from zoo.testing.shifts import drawn
from zoo.testing.trial import Trial, train_for
from zoo_builtin.methods.online.tent import Tent
from zoo_builtin.methods.static import Static
from zoo_builtin.shifts.corruptions.weather import Fog


def built_in(contract):
    entries = (entry for entry in registry.entries() if entry.package == registry.DISTRIBUTION)
    found = [entry for entry in entries if issubclass(entry.load(), contract)]
    return [pytest.param(f"{{use: {e.name}, {e.load().example}}}", id=e.name) for e in found]


@pytest.fixture(params=["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "meta":
        request.getfixturevalue("fake_device")
    return request.param


def test_the_fake_device_notices_a_stray_tensor(fake_device):
    there = torch.ones(3, device=torch.device("meta"))
    assert (2 * there).device.type == "meta" and there.cpu().numpy().sum() == 3
    for mistake in (lambda: there + torch.ones(3), there.numpy, lambda: torch.ones(3)[there > 0]):
        with pytest.raises(RuntimeError, match="device"):
            mistake()


@pytest.mark.parametrize("entry", built_in(Method))
def test_methods(entry, device):
    trial = Trial(parse_component(Method, entry, ""), device, "auto")
    assert train_for(trial.options, device).device.type == device
    method = (session := trial.session()).method
    logits = trial.logits(session, [trial.stream[:-1], trial.stream[-1:]])
    assert {scores.device.type for scores in logits.values()} == {device}
    assert all(isinstance(array, np.ndarray) for array in method.arrays().values())
    if type(method).export is not Method.export:
        assert method.export()(trial.stream.images)["class"].device.type == device


@pytest.mark.parametrize("entry", built_in(Shift))
def test_shifts(entry, device):
    data = sample(device)
    held = data.labels["class"] == CLASSES - 1
    stream = draw(
        replace(data.take(~held), reserved=data.take(held)),
        parse_component(Shift, entry, "").for_smoke(),
        0,
    )
    assert stream._images.read(np.arange(4)).device.type == device


@pytest.mark.parametrize("entry", built_in(Backbone))
def test_backbones(entry, device):
    model = Model(parse_component(Backbone, entry, "").for_smoke(), 32, {"class": "ab"})
    images = torch.rand(2, 3, 32, 32, device=torch.device(device))
    assert move_to(model, torch.device(device))(images)["class"].device.type == device


@pytest.mark.parametrize("method", [Static(), Tent()], ids=["static", "tent"])
def test_no_step_waits_for_the_device(method, fake_device, monkeypatch):
    trial, data, waits = Trial(method, "meta"), sample("meta"), []
    pixels, everything = data._images.pixels, np.arange(len(data))
    monkeypatch.setitem(vars(pixels), "_resident", pixels.read(everything, everything))
    for size in (144, 144, 12):
        started = trial.session()
        with fake_device.counting() as traffic:
            cell._predict(started, data, trial.source, size)
        waits.append(traffic.waits)
    assert waits[1] == waits[2]


class FogElsewhere(Fog):
    """As on a device whose generator gives other numbers."""

    def alter(self, images, generator):
        return super().alter(images, torch.Generator().manual_seed(generator.initial_seed() // 2))


@pytest.mark.parametrize(("options", "passes"), [({}, True), ({"strength": 0.1}, False)])
def test_a_shift_may_draw_other_random_numbers_but_not_differ_in_size(options, passes, monkeypatch):
    def drawn_on_either(shift, data=None, seed=0):
        return drawn(shift if data is None else FogElsewhere(severity=None, **options), data, seed)

    monkeypatch.setattr(devices, "drawn", drawn_on_either)
    found = devices.compare_shift(Fog(severity=None), "cpu", "float32")
    assert found.value > devices.LIMITS["float32"] and found.is_small == passes
