"""Forwards with habits of their own give their own results, and get their weights back."""

from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import zoo
from zoo.core.device import move_to

IMAGES = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
PLAIN = {"size": 16, "mean": [0] * 3, "std": [1] * 3}


class Net(nn.Module):
    """A stem, two blocks and a classifier, with a habit before the classifier and one after it."""

    def __init__(self, after=None, pool=None, channels=3, width=8, outputs=4, bias=True):
        super().__init__()
        self.stem = nn.Conv2d(channels, 8, 3, 2, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Tanh()) for _ in range(2)
        )
        self.fc = nn.Linear(width, outputs, bias=bias)
        self.after, self.pool = after or (lambda z, f: z), pool or (lambda x: x.mean((2, 3)))

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        features = self.pool(x)
        return self.after(self.fc(features), features)


def normalised(apply, path):
    net = Net()
    apply(net.get_submodule(path))
    return net


def probabilities_of(net, images=IMAGES):
    """What the network means, whatever it returns."""
    net, seen = net.eval(), []
    with net.fc.register_forward_hook(lambda layer, inputs, logits: seen.append(logits)):
        grey = (images * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
        net(grey if net.stem.in_channels == 1 else images)
    (logits,) = seen
    return logits.softmax(1) if logits.shape[1] > 1 else torch.cat([-logits, logits], 1).sigmoid()


HABITS = {
    "view": lambda: Net(pool=lambda x: x.view(x.size(0), -1), width=32),
    "object": lambda: Net(lambda z, f: SimpleNamespace(logits=z, hidden=f)),
    "dict": lambda: Net(lambda z, f: {"embedding": f, "scores": z}),
    "tuple": lambda: Net(lambda z, f: (f, z)),
    "softmax": lambda: Net(lambda z, f: z.softmax(1)),
    "log_softmax": lambda: Net(lambda z, f: z.log_softmax(1)),
    "squeezed": lambda: Net(lambda z, f: z.squeeze()),
    "one logit": lambda: Net(outputs=1),
    "one probability": lambda: Net(lambda z, f: z.sigmoid().squeeze(1), outputs=1),
    "one channel": lambda: Net(channels=1, pool=lambda x: x.view(len(x), -1), width=32),
    "weight_norm": lambda: normalised(nn.utils.weight_norm, "fc"),
    "weight_norm in the body": lambda: normalised(nn.utils.weight_norm, "stem"),
    "parametrised": lambda: normalised(nn.utils.parametrizations.weight_norm, "fc"),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("make", HABITS.values(), ids=HABITS)
def test_a_habit_survives_loading_adapting_saving_and_the_way_back(make):
    net = make()
    expected = probabilities_of(net).detach()
    model = move_to(zoo.load(net, **PLAIN), torch.device("cpu"))
    torch.testing.assert_close(model(IMAGES)["class"].softmax(1), expected)
    torch.testing.assert_close(model(IMAGES[:1])["class"].softmax(1), expected[:1])
    assert len(model.stages) >= 3
    torch.testing.assert_close(model(model.features(IMAGES, 0, 2), 2), model(IMAGES))

    model.requires_grad_()(IMAGES)["class"][:, -1].sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    adapted = deepcopy(model)(IMAGES)["class"].softmax(1).detach()
    assert not torch.allclose(adapted, expected, atol=1e-3)
    zoo.save(model, "adapted.safetensors")
    again = zoo.load(make(), weights="adapted.safetensors")
    torch.testing.assert_close(again(IMAGES)["class"].softmax(1), adapted)

    if again.backbone.origin.anatomy.classifier is None:  # Only a shift folds into log_softmax.
        again.heads["class"].weight.copy_(torch.eye(4))
        adapted = again(IMAGES)["class"].softmax(1)
    zoo.save_native(again, "native.pt")
    net.load_state_dict(torch.load("native.pt"))
    torch.testing.assert_close(probabilities_of(net), adapted)


def test_probabilities_from_no_linear_layer_are_not_squashed_again():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Softmax(1))
    torch.testing.assert_close(zoo.load(net, **PLAIN)(IMAGES)["class"].softmax(1), net(IMAGES))


def test_a_non_square_input_gets_the_pixels_that_its_own_resizing_gives(photos):
    net = Net(pool=lambda x: x.reshape(len(x), -1), width=48)
    zoo.save(zoo.load(net, **PLAIN | {"size": (12, 20)}), "wide.safetensors")
    for found in zoo.predict(zoo.load(net, weights="wide.safetensors"), photos()):
        pixels = torch.tensor(np.array(Image.open(found.path).resize((20, 12)))) / 255
        expected = probabilities_of(net, pixels.permute(2, 0, 1)[None]).max().item()
        assert found.confidences["class"] == pytest.approx(expected, abs=1e-6)


def test_some_classes_are_kept_by_name_and_go_back_to_their_own_places():
    net = Net()
    zoo.save(zoo.load(net, classes=["a", "b", "c", "d"], **PLAIN), "all.safetensors")
    some = zoo.load(net, weights="all.safetensors", classes=["D", "b"])
    assert some.classes == {"class": ["d", "b"]}
    torch.testing.assert_close(some(IMAGES)["class"], net.eval()(IMAGES)[:, [3, 1]])
    zoo.save_native(some, "native.safetensors")
    own = zoo.load(Net(), weights="native.safetensors", **PLAIN)(IMAGES)["class"].softmax(1)
    torch.testing.assert_close(own[:, [3, 1]], some(IMAGES)["class"].softmax(1))
    for names, message in {
        "bx": "no class 'x'",
        "bb": "once",
        "b": "two",
        "bacx": "place",
    }.items():
        with pytest.raises(zoo.ZooError, match=message):
            zoo.load(net, weights="all.safetensors", classes=list(names))


def test_native_weights_never_lose_a_bias_in_silence():
    model = zoo.load(Net(bias=False), **PLAIN)
    zoo.save_native(model, "native.pt")
    Net(bias=False).load_state_dict(torch.load("native.pt"))
    model.heads["class"].bias[0] = 1
    with pytest.raises(zoo.ZooError, match="has no bias"):
        zoo.save_native(model, "native.pt")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_what_is_no_classifier_is_refused_with_the_cause():
    for message, net in {
        "TorchScript": torch.jit.script(nn.Flatten()),
        r"shape \(2, 4, 14, 14\)": nn.Conv2d(3, 4, 3),
        "give --size": Net(width=9),
    }.items():
        with pytest.raises(zoo.ZooError, match=message):
            zoo.load(net, **PLAIN)


NET_PY = """
from torch import nn
from sibling_of_net import WIDTH
print("a script's own chatter")

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, WIDTH, 4, 4), nn.BatchNorm2d(WIDTH)
        self.fc = nn.Linear(WIDTH * 16, 2)

    def forward(self, x):
        return self.fc(self.norm(self.conv(x)).relu().view(len(x), -1))
"""


def test_a_users_file_goes_through_every_command(zoo, photos, tiny, monkeypatch):
    monkeypatch.syspath_prepend(".")  # So that the path is restored afterwards.
    Path("code").mkdir()
    Path("code/net.py").write_text(NET_PY)
    Path("code/sibling_of_net.py").write_text("WIDTH = 4")
    source, target, net = photos(cat=20, dog=20), photos("field", cat=3, dog=3), "code/net.py:Net"
    trained = zoo("train", source, "--backbone", net, "--size", 16, "--out", "a.safetensors")
    assert trained.status == 0 and "chatter" not in trained.out
    given = ["--weights", "a.safetensors", "--source", source, "--target", target, "--no-labels"]
    given += ["--method", "adabn", "--out", "b.safetensors", "--native", "b.pt"]
    assert zoo("adapt", net, *given).status == 0

    Path("names.txt").write_text("cat\ndog\n")
    zoo("predict", net, target, "--weights", "b.safetensors", "--out", "saved.csv")
    own = ["--weights", "b.pt", "--size", 16, "--classes", "names.txt", "--out", "native.csv"]
    assert "expect --size 16 --mean 0.485" in zoo("predict", net, target, *own).err
    assert Path("saved.csv").read_text() == Path("native.csv").read_text()
    assert Path("saved.csv").read_text().count(".png,cat,") == 3

    assert b"net.py" not in Path("b.safetensors").read_bytes()
    for model, message in {
        "b.safetensors": "net.py:build --weights b.safetensors",
        "code/net.py": "Name the function",
        "code/net.py:build": "It has: Net",
    }.items():
        refused = zoo("predict", model, target, "--out", "x.csv")
        assert refused.status == 2 and message in refused.err
    refused = zoo("validate", tiny, f"backbone={{use: trained, model: '{net}'}}")
    assert refused.status == 2 and "--plugin" in refused.err and "chatter" not in refused.err
