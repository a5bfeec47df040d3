"""A GPU's masks give what a CPU's branches give."""

from copy import deepcopy
from math import exp, log
from types import SimpleNamespace

import pytest
import timm
import torch
from torch import nn
from torch.nn.functional import normalize
from torchvision.transforms.v2 import functional as vision

from zoo import Subset, affines, choose_statistics, descend, load_optimizer, new_optimizer
from zoo.engine.masked_norms import masked_statistics
from zoo_builtin.methods.online import augmentation
from zoo_builtin.methods.online.balanced_memory import Memory
from zoo_builtin.methods.online.cmf import Cmf
from zoo_builtin.methods.online.deyo import Deyo
from zoo_builtin.methods.online.eata import Eta
from zoo_builtin.methods.online.rdumb import Rdumb
from zoo_builtin.methods.online.roid import Roid
from zoo_builtin.methods.online.rotta import Rotta
from zoo_builtin.methods.online.sar import Sar
from zoo_builtin.methods.online.tent import Tent
from zoo_builtin.methods.output.lame import Lame
from zoo_builtin.methods.output.supports import Supports

METHODS = {
    "tent": Tent(lr=0.01, optimizer="adam"),
    "eata": Eta(lr=0.1, margin=0.9, similarity=0.9),
    "eata with adam": Eta(lr=0.01, margin=0.9, similarity=0.9, optimizer="adam"),
    "rdumb": Rdumb(lr=0.01, margin=0.9, similarity=2, interval=2, optimizer="adam"),
    "sar": Sar(lr=0.1, margin=0.9, collapse=0),
    "sar, collapsing": Sar(lr=0.1, margin=0.9, collapse=100),
    "deyo": Deyo(lr=0.1, margin=0.9, difference=0),
    "roid": Roid(lr=0.02, optimizer="nesterov"),
    "cmf": Cmf(lr=0.02),
    "rotta": Rotta(lr=0.01, capacity=8),
    "lame": Lame(),
}


class Given(SimpleNamespace):
    def __len__(self):
        return len(self.images)


def as_on_a_gpu(monkeypatch):
    for module in ("masks", "optimizers"):
        monkeypatch.setattr(f"zoo.engine.{module}.is_read_directly", lambda tensor: False)


@pytest.mark.parametrize("name", METHODS)
def test_masks_give_what_branches_give(name, model, seen_by, monkeypatch):
    # These draw for each image, so a subset would get other numbers than the whole batch.
    monkeypatch.setattr("zoo_builtin.methods.online.deyo.shuffle_patches", lambda x: x.flip(2))
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    model.double()  # In float32, rounding moves a few units across their ReLU's kink.
    images = seen_by(model).batch.images.double()

    def streamed():
        torch.manual_seed(0)
        method, parts = METHODS[name].begin(model), images.split([10, 2, 10, 8, 10])
        batches = [Given(images=x, features=model.features(x), logits=model(x)) for x in parts]
        return [method.predict(batch) for batch in batches]

    expected = streamed()
    as_on_a_gpu(monkeypatch)
    torch.testing.assert_close(streamed(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["sgd", "nesterov", "adam"])
def test_a_skipped_step_leaves_the_weights_and_the_state_alone(kind, monkeypatch):
    plain, masked = (nn.Parameter(torch.ones(3)) for _ in range(2))
    on_a_cpu = new_optimizer(kind, [plain], 0.1)
    as_on_a_gpu(monkeypatch)
    on_a_gpu = new_optimizer(kind, [masked], 0.1)
    for when in (False, True, False, True):
        before = deepcopy([masked, on_a_gpu.state[masked]])
        for parameter, optimizer in ((plain, on_a_cpu), (masked, on_a_gpu)):
            parameter.square().sum().backward()
            descend(optimizer, torch.tensor(when))
        torch.testing.assert_close(masked, plain)
        if not when:
            torch.testing.assert_close([masked, on_a_gpu.state[masked]], before, atol=0, rtol=0)
    load_optimizer(moved := new_optimizer(kind, [masked], 0.1), on_a_cpu.state_dict())
    torch.testing.assert_close(moved.state[masked], on_a_gpu.state[masked])
    assert moved.param_groups[0]["fused"]


@pytest.mark.parametrize("count", [1, 3])
def test_masked_statistics_are_the_subsets_with_their_gradients(count):
    torch.manual_seed(0)
    fused = timm.layers.BatchNormAct2d(4)
    tokens = [nn.Flatten(0, 1), nn.Flatten(), nn.BatchNorm1d(9), nn.Unflatten(0, (-1, 4))]
    network = nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 4, 3), fused, *tokens).double()
    images, mask = torch.rand(6, 3, 5, 5).double(), torch.arange(6).flip(0) < count
    choose_statistics(network, "batch" if count > 1 else "stored")
    expected = network(Subset(mask).pick(images))
    choose_statistics(network, "batch_and_store")
    with masked_statistics(network, mask):
        found = network(images)[mask]
    torch.testing.assert_close(found, expected)
    slopes = [torch.autograd.grad(y.exp().sum(), affines(network)) for y in (found, expected)]
    torch.testing.assert_close(*slopes)
    assert not fused.running_mean.any()


def test_masked_statistics_keep_bfloat16_and_the_layout():
    torch.manual_seed(0)
    norm, mask = nn.BatchNorm2d(4), torch.arange(6) % 2 == 0
    maps = (torch.randn(6, 4, 5, 5) + 2).bfloat16().contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu"), masked_statistics(norm, mask):
        found = norm(maps)
    assert found.is_contiguous(memory_format=torch.channels_last) and type(norm) is nn.BatchNorm2d
    torch.testing.assert_close(found[mask], norm(maps[mask]), atol=0.02, rtol=0.02)


@pytest.mark.parametrize("turn", [-0.06, 0, 0.4])
def test_the_hue_turns_as_in_torchvision(turn):
    torch.manual_seed(0)
    images = torch.rand(2, 3, 12, 12)
    images[0, :, :2], images[0, :2, 2:4] = 0.5, 1  # Grey, and two channels that tie.
    expected = vision.adjust_hue(images, turn)
    torch.testing.assert_close(augmentation.adjust_hue(images, turn), expected)


@pytest.mark.parametrize("classes", [2, 3, 20])
def test_rottas_memory_is_the_papers_list(classes):
    def score(item):
        return 1 / (1 + exp((item[2] - now) / 8)) + item[1] / log(classes)

    torch.manual_seed(classes)
    labels, entropies = (torch.rand(90) ** 2 * classes).long(), torch.rand(90)
    memory, items = Memory(8, classes, torch.device("cpu")), []
    for now, new in enumerate(zip(labels.tolist(), entropies.tolist(), range(90), strict=True)):
        sizes = [sum(item[0] == label for item in items) for label in range(classes)]
        if (is_rare := sizes[new[0]] < 8 / classes) and len(items) < 8:
            items.append(new)
        else:
            rivals = [
                i for i in items if (sizes[i[0]] == max(sizes) if is_rare else i[0] == new[0])
            ]
            if score(new) < score(rival := max(rivals, key=score)):
                items = [item for item in items if item != rival] + [new]
        if now % 6 == 5:
            part = slice(now - 5, now + 1)
            memory.offer(torch.arange(90.0)[part], labels[part], entropies[part])
            images, _, is_filled = memory.contents()
            assert images[is_filled].tolist() == [item[2] for item in items]


@pytest.mark.parametrize("limit", [1, 4, None])
def test_t3as_supports_are_each_classs_most_certain(limit):
    torch.manual_seed(0)
    features, labels, entropies = torch.randn(99, 3), torch.randint(4, (99,)), torch.rand(99)
    supports = Supports(torch.zeros(5, 3), limit)
    for part in torch.arange(99).split([1, 9, 30, 2, 27, 30]):
        supports.add(features[part], labels[part], entropies[part])
    kept = [features[labels == k][entropies[labels == k].argsort()[:limit]] for k in range(5)]
    assert torch.equal(supports.listed()[0], torch.cat(kept))
    torch.testing.assert_close(
        normalize(supports.sums), normalize(torch.stack([own.sum(0) for own in kept]))
    )
