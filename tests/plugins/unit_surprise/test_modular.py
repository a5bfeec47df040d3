from pathlib import Path

import pytest
import torch

from zoo import Training
from zoo.bench.store import RunFolder
from zoo_builtin.methods.few_shot.base import loss_of
from zoo_unit_surprise.methods.modular import Modular, surprised_or_dead
from zoo_unit_surprise.methods.simulated_shifts import draw_shift


@pytest.fixture
def activations():
    torch.manual_seed(0)
    return torch.randn(2000, 3)


def test_a_unit_counts_as_far_as_its_histogram_moved(activations):
    moved = activations + torch.tensor([0, 0.2, 2])
    calm, between, surprised = surprised_or_dead(activations, moved, can_die=True)
    assert calm < 0.01 and 0.2 < between < 0.8 and surprised > 0.95


def test_a_unit_cannot_escape_by_shrinking(activations):
    pair = activations, activations + 0.5
    shrunk = surprised_or_dead(*(x / 1000 for x in pair), can_die=True)
    torch.testing.assert_close(shrunk, surprised_or_dead(*pair, can_die=True), atol=1e-3, rtol=0)


def test_a_dead_unit_counts_as_surprised_and_is_pushed_to_fire(activations):
    bias = torch.tensor([0, -3.5, -9], requires_grad=True)
    counts = surprised_or_dead(activations + bias, activations + bias, can_die=True)
    assert counts[0] < 0.01 and counts[1:].min() > 0.8
    assert torch.autograd.grad(counts.sum(), bias)[0][1] < 0
    assert surprised_or_dead(activations - 9, activations - 9, can_die=False).max() < 0.01


def test_a_constant_unit_has_a_finite_gradient():
    x = torch.zeros(8, 2, requires_grad=True)
    surprised_or_dead(x, x + 1, can_die=True).sum().backward()
    assert x.grad.isfinite().all()


def test_the_control_meets_the_same_shift_with_the_cross_entropy_alone(model, seen_by):
    data, losses = seen_by(model), []
    images = data.batch.images
    for weight in (0, 1):
        torch.manual_seed(0)
        phase = Modular(weight=weight).training(Training())[1]
        losses.append(phase.loss(model, images, data.labels))
    torch.manual_seed(0)
    plain = sum(loss_of(model(x), data.labels) for x in (images, draw_shift()(images))) / 2
    torch.testing.assert_close(losses[0], plain)
    assert 0.05 < losses[1] - losses[0] < 1


def test_training_lowers_the_surprised_share_below_the_controls(run, learns):
    options = "use: modular, epochs: 1"
    methods = f"methods=[{{{options}, name: control, weight: 0}}, {{{options}}}]"
    table = run("backbone=cnn5", "shifts=shot_noise", "shots=1", methods)
    folder = RunFolder(Path("out"))
    keys = [cell["key"] for cell in folder.manifest()["cells"]]
    control, modular = (folder.arrays(key, "method/")["surprised_share"] for key in keys)
    assert (table.query("head == 'class'")["accuracy"] > 0.6).all() and modular < control


@pytest.mark.parametrize("seed", range(20))
def test_a_simulated_shift_changes_images_of_any_shape_and_keeps_their_range(seed):
    torch.manual_seed(seed)
    images = torch.rand(3, 3, 9, 14)
    kept, shifted = images.clone(), draw_shift()(images)
    assert shifted.shape == images.shape and 0 <= shifted.min() <= shifted.max() <= 1
    assert torch.equal(images, kept) and not torch.allclose(shifted, images, atol=0.02)
