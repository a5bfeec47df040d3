"""No step of an online method waits for the device."""

import pytest
import torch

from zoo import Method
from zoo.core import registry
from zoo.engine.preparation import parse_component
from zoo.engine.steps import adapts_online
from zoo.testing.trial import Trial

STILL_WAITING = {"auto", "cotta", "dpcore", "pea", "prior_filter"}


def online_methods():
    for entry in registry.entries():
        if entry.package == registry.DISTRIBUTION and entry.kind == "method":
            method = parse_component(Method, f"{{use: {entry.name}, {entry.load().example}}}", "")
            if adapts_online(method):
                waits = entry.name in STILL_WAITING
                mark = pytest.mark.xfail(waits, reason="It decides on the host.", strict=True)
                yield pytest.param(method, id=entry.name, marks=mark)


@pytest.mark.parametrize(
    ("work", "waits", "copies"),
    [
        (lambda x: torch.where(x > 0, x, 0).sum(), 0, 0),
        (lambda x: x[x.argsort()], 0, 0),
        (lambda x: torch.nn.functional.one_hot(x.long(), 3), 0, 0),
        (lambda x: bool(x.any()), 1, 0),
        (lambda x: x[x > 0], 1, 0),
        (lambda x: x[x.argmax()], 1, 0),
        (lambda x: x.long().bincount(), 1, 0),
        (lambda x: x.tolist(), 1, 1),
        (lambda x: x[[0, 1]], 1, 1),
        (lambda x: x.new_tensor([1.0]), 1, 1),
        (lambda x: torch.ones(1).to(x.device), 1, 1),
        (lambda x: torch.ones(1).to(x.device, non_blocking=True), 0, 1),
    ],
)
def test_the_fake_device_counts_what_a_gpu_would_wait_for(work, waits, copies, fake_device):
    x = torch.ones(3, device=torch.device("meta"))
    with fake_device.counting() as traffic:
        work(x)
    assert (traffic.waits.total(), traffic.copies.total()) == (waits, copies)


@pytest.mark.parametrize("method", list(online_methods()))
def test_a_step_never_waits_and_hardly_copies(method, fake_device):
    trial = Trial(method, "meta")
    session, batches = trial.session(), list(trial.stream.split(32))
    assert all(batch.images.device.type == "meta" for batch in batches)  # The feed's work.
    session.predict(batches[0])
    with fake_device.counting() as traffic:
        for batch in batches[1:]:
            session.predict(batch)
    assert not traffic.waits
    # The row numbers of cached features, and of cached logits, go to the device.
    assert traffic.copies.total() <= 2 * len(batches[1:]), traffic.copies
