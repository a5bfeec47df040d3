"""Which output is which class: what the weights say, and what the model's answers show."""

import json
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import zoo
from zoo.models.classes.list_file import read_class_list

PLAIN = {"size": 8, "mean": [0.5] * 3, "std": [0.5] * 3}
NET = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 4))
"""
FLAGS = ["--size", 8, "--mean", 0.5, 0.5, 0.5, "--std", 0.5, 0.5, 0.5]


def colours(count):
    """Points on a sphere around grey, so that each is nearest to its own direction."""
    height, turn = 1 - 2 * (np.arange(count) + 0.5) / count, 2.4 * np.arange(count)
    radius = np.sqrt(1 - height**2)
    return np.stack([radius * np.cos(turn), radius * np.sin(turn), height], 1)


def network(count=4):
    """Its output k is the colour k."""
    module = nn.Sequential(
        nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, count)
    )
    module[0].weight.data = torch.eye(3).view(3, 3, 1, 1)
    module[3].weight.data = 20 * torch.tensor(colours(count)).float()
    module[0].bias.data.zero_(), module[3].bias.data.zero_()
    return module.eval()


def folder(root, names, each=6, seed=0, *, only=None, middle=128, reach=100):
    """The k-th name gets the colour k."""
    rng = np.random.default_rng(seed)
    for name, colour in zip(names, colours(len(names)), strict=True):
        if only is None or name in only:
            Path(root, name).mkdir(parents=True, exist_ok=True)
            for number in range(each):
                pixels = middle + reach * colour + rng.normal(0, 4, (8, 8, 3))
                Image.fromarray(pixels.astype("u1")).save(Path(root, name, f"{number}.png"))
    return Path(root)


def unnamed(count=4):
    return zoo.load(network(count), **PLAIN)


def named(names):
    return zoo.load(network(len(names)), classes=names, **PLAIN)


def own_weights(content=None):
    Path("net.py").write_text(NET)
    torch.save(content or network().state_dict(), "w.pt")
    return ["net.py:build", "--weights", "w.pt"]


NUMBERS = [str(number) for number in range(12)]
ORDERS = {
    "torchvision": ["Banana", "Date", "apple", "cherry"],
    "timm": ["apple", "Banana", "part2", "part10"],
    "as listed by the disk": ["oak", "ash", "yew", "elm"],
    "numbers": NUMBERS,
    "numbers as text": sorted(NUMBERS),
    "from one": ["1", "2", "3", "4"],
    "from one as text": sorted(str(number) for number in range(1, 13)),
    "two of a hundred": [f"c{k:02}" for k in range(98)] + ["d9", "d10"],
    "a hundred shuffled": [f"c{k}" for k in np.random.default_rng(0).permutation(100)],
}


@pytest.mark.parametrize("names", ORDERS.values(), ids=ORDERS)
def test_the_answers_show_the_order_of_unnamed_outputs(names, capsys):
    model, images = unnamed(len(names)), folder("x", names, 4)
    found = zoo.evaluate(model, images)
    assert (found.basis, found.accuracy) == ("labels", 1)
    assert f"Taking its outputs to be {', '.join(names[:4])}" in capsys.readouterr().err
    assert model.classes["class"] == [str(place) for place in range(len(names))]


def test_some_of_the_numbers_are_enough():
    images = folder("x", sorted(NUMBERS), 8, only=["2", "3", "10"])
    assert zoo.evaluate(unnamed(12), images).accuracy == 1


def test_the_source_names_the_outputs_and_the_target_cannot_change_that():
    source = folder("s", ["oak", "ash", "yew", "elm"])
    swapped = folder("t", ["ash", "oak", "yew", "elm"], seed=1)
    assert zoo.evaluate(unnamed(), swapped, source).accuracy == 0.5
    assert {p.labels["class"] for p in zoo.predict(unnamed(), source / "yew", source=source)} == {
        "yew"
    }


@pytest.mark.parametrize("names", [list("abcd"), NUMBERS])
def test_an_order_is_not_guessed_when_the_answers_show_none(names):
    with pytest.raises(zoo.ZooError, match=r"does not show their order.*--classes"):
        zoo.evaluate(unnamed(len(names)), folder("x", names, reach=0, middle=200))


def test_output_numbers_are_taken_as_such_however_bad_the_shift():
    assert zoo.evaluate(unnamed(), folder("x", list("0123"), reach=0, middle=200)).accuracy == 0.25


@pytest.mark.parametrize("given", ["bacd", "dcba", "bcda"])
def test_names_in_a_wrong_order_are_refused(given):
    source, target = folder("s", list("abcd")), folder("t", list("abcd"), seed=1)
    for arguments in ([target], [target, source]):
        with pytest.raises(zoo.ZooError, match="order of the classes seems wrong"):
            zoo.evaluate(named(list(given)), *arguments)


def test_classes_that_a_model_merely_confuses_are_measured():
    target = folder("t", list("abcd"))
    folder("t", list("bacd"), only=["a"])  # Now `a` looks like `b`.
    assert zoo.evaluate(named(list("abcd")), target).accuracy == 0.75


@pytest.mark.parametrize("numbers", ["0123", "1234"])
def test_numbered_folders_are_the_outputs_of_a_model_with_names(numbers):
    model, target = named(list("wxyz")), folder("t", list(numbers), seed=1)
    assert list(zoo.evaluate(model, target).recall) == list("wxyz")
    found = zoo.adapt(model, folder("s", list(numbers), 12), target)
    assert (found.model.classes["class"], found.new_classes, found.after) == (list("wxyz"), [], 1)


def test_numbers_that_are_no_outputs_are_not_learned_as_classes():
    with pytest.raises(zoo.ZooError, match="are numbers"):
        zoo.adapt(named(list("wxyz")), target=folder("t", list("0123"), reach=0, middle=200))


TREES = ["oak", "ash", "yew", "elm"]
PLACES = {name: TREES.index(name) for name in sorted(TREES)}


@pytest.mark.parametrize(
    "beside",
    [
        {"class_to_idx": PLACES},
        {"idx_to_class": dict(enumerate(TREES))},
        {"class_names": TREES, "labels": ["too", "few"]},
        {"meta": {"dataset_meta": {"classes": tuple(TREES)}}},
        {"args": Namespace(id2label={str(k): name for k, name in enumerate(TREES)})},
    ],
)
def test_a_checkpoint_names_its_outputs(beside):
    torch.save({"state_dict": network().state_dict(), **beside}, "w.pt")
    assert zoo.load(network(), weights="w.pt", **PLAIN).classes["class"] == TREES


def test_so_do_safetensors_a_pickled_module_and_a_module():
    module = network()
    module.class_to_idx = PLACES
    torch.save(module, "w.pt")
    save_file(module.state_dict(), "w.safetensors", {"classes": json.dumps(TREES)})
    for given, weights in ((network(), "w.pt"), (network(), "w.safetensors"), (module, None)):
        assert zoo.load(given, weights=weights, **PLAIN).classes["class"] == TREES


def test_numbers_in_a_checkpoints_map_are_not_read_backwards():
    names = sorted(NUMBERS)
    maps = {
        "class_to_idx": {name: k for k, name in enumerate(names)},
        "idx_to_class": dict(enumerate(names)),
    }
    for key, content in maps.items():
        torch.save({"model": network(12).state_dict(), key: content}, "w.pt")
        assert zoo.load(network(12), weights="w.pt", **PLAIN).classes["class"] == names


def test_two_orders_in_a_checkpoint_are_not_settled_by_chance():
    content = {"model": network().state_dict(), "classes": sorted(TREES), "class_to_idx": PLACES}
    torch.save(content, "w.pt")
    with pytest.raises(zoo.ZooError, match="two orders"):
        zoo.load(network(), weights="w.pt", **PLAIN)
    assert zoo.load(network(), weights="w.pt", classes=TREES, **PLAIN).classes["class"] == TREES


@pytest.mark.parametrize(
    ("names", "unclear"),
    [
        (["crane", "fish", "crane"], "Crane"),
        (["n02012849 crane", "fish", "n03126707 crane"], "crane"),
        (["tank top", "fish", "Tank_Top"], "TANK TOP"),
    ],
)
def test_a_name_that_could_mean_two_outputs_is_refused(names, unclear):
    model = named(names)
    assert model.outputs_for(model.classes["class"]) == [0, 1, 2]
    with pytest.raises(zoo.ZooError, match=f"'{unclear}' could be .* or "):
        zoo.evaluate(model, folder("x", [unclear, "fish"]))


def test_classes_keeps_some_outputs_that_the_source_names(zoo):
    Path("names.txt").write_text("yew\nash\n")
    given = [*own_weights(), *FLAGS, "--source", folder("s", TREES), "--classes", "names.txt"]
    finished = zoo("evaluate", *given, folder("t", TREES, seed=1, only=["ash", "yew"]), "--json")
    assert json.loads(finished.out)["accuracy"] == 1
    assert "Leaving out the source's classes that the model lacks: elm, oak" in finished.err


@pytest.mark.parametrize(
    "text",
    [
        "oak\r\n\r\n ash \r\nyew\r\nelm",
        'class\n"oak",\n"ash",\n"yew",\n"elm"\n',
        "0 oak\n1 ash\n2 yew\n3 elm\n",
        "1: 'ash'\n0: 'oak'\n2: 'yew'\n3: 'elm'\n",
        json.dumps(TREES),
        json.dumps(PLACES, indent=1),
    ],
)
def test_a_list_of_classes_as_people_write_it(text):
    Path("names.txt").write_text(text)
    assert read_class_list(Path("names.txt")) == TREES


def test_a_wrong_normalisation_is_refused_with_a_better_one(zoo):
    source = folder("s", TREES, 10, reach=20)
    given = [*own_weights(), "--size", 8, "--source", source, folder("t", TREES, seed=1)]
    finished = zoo("evaluate", *given)
    assert finished.status == 2 and "The normalisation seems wrong" in finished.err
    assert "100% with --mean 0.5" in " ".join(finished.err.split())
    assert zoo("evaluate", *given, *FLAGS[2:]).status == 0


def test_other_settings_are_tried_on_the_copy_that_gets_the_images():
    """The caller's model may be in another precision, or on another device."""
    model = zoo.load(network(), classes=TREES, size=8, mean=[0.4] * 3, std=[0.5, 0.2, 0.9]).half()
    with pytest.raises(zoo.ZooError, match="The normalisation seems wrong"):
        zoo.evaluate(model, folder("t", TREES, seed=1), folder("s", TREES, 10, reach=20))


def test_a_forgotten_size_is_refused_with_the_images_own(zoo):
    """The network tells fine stripes from a plain image, by neighbouring pixels."""
    Path("net.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    layers = [nn.Conv2d(3, 1, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]\n"
        "    return nn.Sequential(*layers, nn.Linear(1, 2))\n"
    )
    state = {"0.weight": torch.tensor([1.0, -1]).expand(1, 3, 2, 2), "0.bias": torch.zeros(1)}
    state |= {"4.weight": torch.tensor([[0.0], [1]]), "4.bias": torch.tensor([2.0, 0])}
    torch.save(state, "w.pt")
    for name, depth in (("plain", 0), ("striped", 100)):
        Path("x", name).mkdir(parents=True)
        for number in range(10):
            pixels = np.tile([120 + number + depth, 120 - depth], (16, 8)).astype("u1")
            Image.fromarray(pixels).save(f"x/{name}/{number}.png")
    given = ["evaluate", "net.py:build", "--weights", "w.pt", "x"]
    assert "50% with --size 224, and 100% with --size 16" in " ".join(zoo(*given).err.split())
    assert "size seems wrong" in zoo(*given, "--size", 128, "--source", "x").err
    assert json.loads(zoo(*given, "--size", 16, "--json").out)["accuracy"] == 1


def table(root, change):
    paths = sorted(root.glob("*/*.png"))
    rows = [f"{p.relative_to(root)},{change.get(k, p.parent.name)}" for k, p in enumerate(paths)]
    (root / "labels.csv").write_text("\n".join(["path,class", *rows]))
    return root / "labels.csv"


@pytest.mark.parametrize("slip", ["ahs", "as", "ashe", "asg"])
def test_a_mistyped_label_is_no_class(slip):
    labels = table(folder("t", TREES, 12), {3: slip})
    for job in (
        lambda: zoo.adapt(named(TREES), target="t", labels=labels),
        lambda: zoo.evaluate(named(TREES), labels),
        lambda: zoo.train(labels, backbone="cnn5_bn", size=8, epochs=1),
    ):
        with pytest.raises(zoo.ZooError, match=f"the label '{slip}'. Did you mean 'ash'"):
            job()


def test_nor_is_a_mistyped_folder():
    with pytest.raises(zoo.ZooError, match="Did you mean 'oak'"):
        zoo.adapt(named(TREES), target=folder("t", ["oaks", "ash", "yew", "elm"]))


def test_a_new_class_may_be_spelt_like_an_old_one():
    target = folder("t", TREES)
    folder("t", ["oat", "ash", "yew", "elm"], seed=1, only=["oat"])
    assert zoo.evaluate(named(TREES), target).accuracy == 0.8


def test_a_folder_with_parts_is_measured_on_its_test_part():
    folder("d/train", TREES, 20), folder("d/val", TREES, 4, seed=1)
    folder("d/test", TREES, 3, reach=0, middle=200)
    found = zoo.evaluate(named(TREES), "d")
    assert (found.accuracy, found.images) == (0.25, 12)
    assert zoo.evaluate(named(TREES), "d", labels=False).images == 12
    for number, path in enumerate(sorted(Path("d/test").glob("*/*"))):
        path.rename(f"d/test/{number}.png")
    shutil.rmtree("d/val")
    found = zoo.evaluate(named(TREES), "d")
    assert (found.basis, found.images) == ("estimate", 12)


def recipe(root, backbone, epochs=0):
    content = {"data": {"use": "folder", "root": str(root), "size": 8}, "holdout": "published"}
    content |= {"backbone": backbone, "train": {"epochs": epochs}}
    Path("r.yaml").write_text(json.dumps(content | {"shifts": ["iid"], "methods": ["static"]}))
    return "r.yaml"


def test_a_recipe_finds_the_order_too():
    zoo.save(unnamed(), "m.safetensors")
    Path("mine.py").write_text(
        f"import zoo\n{NET}\n"
        "class Mine(zoo.Loader):\n"
        "    'A test network.'\n"
        "    def recognises(self, name): return name == 'mine'\n"
        "    def load(self, request):\n"
        "        return zoo.LoadedModel(module=build(), mean=[0.5] * 3, std=[0.5] * 3)\n"
    )
    torch.save(network().state_dict(), "w.pt")
    root, backbone = folder("x", TREES, 20), {"use": "trained", "model": "mine"}
    for file in ("w.pt", "m.safetensors"):
        path = recipe(root, backbone | {"file": file})
        assert zoo.run(path, out=f"run-{file}", plugins=["mine.py"])["accuracy"].tolist() == [1]
    path = recipe(root, backbone | {"file": "w.pt", "classes": sorted(TREES)})
    with pytest.raises(zoo.ZooError, match=r"order of the classes seems wrong.*In a recipe"):
        zoo.run(path, plugins=["mine.py"])


def test_a_tables_whole_numbers_are_in_one_order_everywhere(monkeypatch):
    path = recipe(table(folder("x", NUMBERS, 10), {}), "cnn5_bn", epochs=1)
    zoo.run(path, out="new")
    assert zoo.from_run("new").classes["class"] == NUMBERS
    with monkeypatch.context() as earlier:  # Runs of format 2 have them sorted as text.
        earlier.setattr("zoo_builtin.datasets.folder.in_numeric_order", lambda same: same)
        zoo.run(path, out="old")
    assert zoo.from_run("old").classes["class"] == sorted(NUMBERS)
