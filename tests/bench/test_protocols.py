from dataclasses import replace
from pathlib import Path
from shutil import make_archive

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from zoo import Collection, ZooError
from zoo import run as run_recipe
from zoo.bench.planner import plan
from zoo.bench.published import published
from zoo.bench.recipe.bundled import locate
from zoo.bench.recipe.load import load
from zoo.data.images import Pixels
from zoo.data.splits import divide, draw
from zoo_builtin.datasets.imagenet_c import ImageNetC
from zoo_builtin.datasets.imagenet_sample import ImageNetSample
from zoo_builtin.shifts.corruptions.protocols import CORRUPTIONS
from zoo_builtin.shifts.published import Published

CLASSES = ["n01440764", "n01443537", "n01484850"]
NET = """
import torch
from torch import nn
from parts import GAIN

def build():
    '''Class k has its light in channel k.'''
    head = nn.Linear(3, 10)
    head.weight.data, head.bias.data = GAIN * torch.eye(10, 3), torch.zeros(10)
    return nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
"""


def recipe(name, *overrides):
    return load(locate(name), overrides)


def put(path, size=(224, 224)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.linear_gradient("L").resize(size).convert("RGB").save(path, "PNG")


@pytest.fixture
def imagenet_c():
    for domain in ("noise/gaussian_noise/5", "weather/fog/5", "weather/fog/1"):
        for number in range(12):
            put(f"c/{domain}/{CLASSES[number % 3]}/val_{number:02}.JPEG")
    return ImageNetC(root=Path("c"), corruptions=("gaussian_noise", "fog"), per_class=50)


def stream(dataset, protocol, images=None):
    pixels = Pixels(np.zeros((0, 8, 8, 3), np.uint8), torch.device("cpu"))
    test = divide(dataset.load(), pixels, Published()).test
    return [draw(test, shift, 0) for shift in dataset.streams(protocol, images).values()]


def test_the_four_protocols_play_every_image_in_their_own_order(imagenet_c):
    in_turn = ["gaussian_noise_5"] * 12 + ["fog_5"] * 12
    assert [d for one in stream(imagenet_c, "reset") for d in one.tags["domain"]] == in_turn
    (continual,), (mixed,), (by_class,) = (
        stream(imagenet_c, name) for name in ("continual", "mixed", "sorted")
    )
    assert continual.tags["domain"].tolist() == by_class.tags["domain"].tolist() == in_turn
    assert sorted(mixed.ids) == sorted(continual.ids) == sorted(by_class.ids) == list(range(24))
    assert len(set(mixed.tags["domain"][:12])) == 2
    columns = np.array(mixed.segments.names)[mixed.segments.index]
    assert [f"{name}_5" for name in columns] == mixed.tags["domain"].tolist()
    assert by_class.labels["class"].tolist() == np.arange(3).repeat(4).tolist() * 2


def test_a_cap_holds_for_each_corruption_and_keeps_sorted_classes_whole(imagenet_c):
    assert [len(one) for one in stream(imagenet_c, "reset", 5)] == [5, 5]
    first = stream(imagenet_c, "sorted", 8)[0].labels["class"][:8]
    assert (np.diff(first) >= 0).all() and len(set(first)) == 2


@pytest.mark.parametrize("zipped", [False, True])
def test_a_list_picks_the_photos_and_keeps_every_class(imagenet_c, zipped):
    lines = f"{CLASSES[0]}/val_03.JPEG\r\n\r\n{CLASSES[1]}\\VAL_10.jpeg 1\r\n"
    Path("ids.txt").write_text(lines, encoding="utf-8-sig")
    if zipped:
        imagenet_c.root = Path(make_archive("c", "zip", "c"))
    data = replace(imagenet_c, subset=Path("ids.txt")).load()
    assert [Path(file).stem for file in data.files] == ["val_03", "val_10"] * 2
    assert data.classes["class"] == CLASSES and data.labels["class"].tolist() == [0, 1, 0, 1]
    Path("ids.txt").write_text("val_99.JPEG")
    with pytest.raises(ZooError, match=r"lacks 1 of the 1 photos.*val_99"):
        replace(imagenet_c, subset=Path("ids.txt")).load()
    with pytest.raises(ZooError, match=r"snow/5.*corruptions=\[fog\]"):
        replace(imagenet_c, corruptions=("fog", "snow")).load()


def test_clean_test_images_come_only_from_a_test_folder_and_are_cropped_once(imagenet_c):
    for label in CLASSES:
        put(f"clean/val/{label}/0.JPEG", (300, 256))
        for number in range(3):
            put(f"clean/train/{label}/{number}.JPEG")
    data = replace(imagenet_c, source=Path("clean/train")).load()
    assert data.reserved[Published().divide(data, np.random.default_rng()).test].all()

    data = ImageNetSample(root=Path("clean")).load()
    parts = Published().divide(data, np.random.default_rng())
    assert ["/val/" in file for file in data.files] == [k in parts.test for k in range(12)]
    whole, cropped = Image.open(data.files[-1]), data.read(len(data) - 1)
    assert np.array_equal(cropped, whole.crop((38, 16, 262, 240)))
    assert np.array_equal(data.read(0), Image.open(data.files[0]))
    with pytest.raises(ZooError, match="no test/<class>/"):
        ImageNetSample(root=Path("clean/train")).load()


def test_methods_get_the_published_settings_unless_the_user_gives_others():
    methods = "methods=[tent, {use: roid, lr: {sweep: [0.1]}}, {use: eata, name: mine}]"
    tent, roid, eata = (m.component for m in recipe("cifar100_c", methods).methods)
    assert (tent.optimizer, tent.lr, roid.optimizer, roid.lr) == ("adam", 1e-3, "adam", 0.1)
    assert (eata.fisher_weight, eata.similarity) == (1, 0.1)
    tent, eata = (
        m.component for m in recipe("imagenet_c", "methods=[tent, eata]", "images=9").methods
    )
    assert (tent.optimizer, tent.lr, eata.fisher_images) == ("nesterov", 2.5e-4, 9)
    plain = recipe("cifar10_c", "methods=tent", "protocol=null", "shifts=domain")
    assert plain.methods[0].component.optimizer == "sgd"


def test_a_protocol_is_picked_by_name_and_show_gives_the_sources(zoo):
    assert [s.label for s in recipe("imagenet_c", "protocol=Continual").shifts] == ["continual"]
    assert len(recipe("imagenet_sample").shifts) == 15 + 3
    assert "Did you mean 'mixed'" in zoo("validate", "cifar10_c", "protocol=mixd").err
    assert "has no protocols" in zoo("validate", "cifar10_c", "data=glyphs").err
    shown = zoo("show", "cifar10_c").out
    assert "tent: optimizer=adam lr=0.001" in shown and "cfgs/cifar10_c/tent.yaml" in shown


def figure(*overrides, each=10_000):
    one = plan(recipe("cifar10_c", "protocol=continual", "methods=tent", *overrides))
    domains = np.array([f"{name}_5" for name in CORRUPTIONS]).repeat(each)
    data = Collection(
        read=None,
        fingerprint="",
        labels={},
        classes={"class": "0123456789"},
        tags={"domain": domains},
        reserved=domains != "",
    )
    found = published(one.recipe, one.cells[0], data)
    return found and found.accuracy


def test_a_published_figure_needs_the_same_protocol():
    assert figure() == figure("methods.lr=1e-3") == 0.8 and figure("protocol=mixed") == 0.559
    assert figure(each=9_999) is None
    Path("mine.pt").touch()
    for change in (
        *("protocol=reset", "protocol=sorted", "images=5000", "batch_size=64", "methods.lr=0.1"),
        *("data.size=64", "data.crop=0.9", "data.severities=4", "train.epochs=1", "methods=t3a"),
        *("backbone.model=resnet18", "backbone.file=mine.pt", "backbone.mean=[0.5, 0.5, 0.5]"),
        f"data.corruptions=[{', '.join(reversed(CORRUPTIONS))}]",
        "shifts={use: domain, name: continual}",
    ):
        assert figure(change) is None, change


def test_own_code_runs_on_the_corrupted_files_alone_and_no_file_names_it(zoo):
    labels = np.arange(30) % 3
    images = (np.eye(3, dtype=np.uint8)[labels] * 255)[:, None, None].repeat(32, 1).repeat(32, 2)
    for name, array in {"labels": labels, "fog": images, "snow": images}.items():
        np.save(f"{name}.npy", array)
    Path("code").mkdir()
    Path("code/net.py").write_text(NET)
    Path("code/parts.py").write_text("GAIN = 1")
    data = ["cifar10_c", "data.root=.", "data.corruptions=[snow, fog]", "protocol=[reset, mixed]"]
    code = ["--model", "code/net.py:build"]

    refused = zoo("validate", *data, "methods=[static, eata]", *code)
    assert refused.status == 2 and "data.source" in refused.err
    in_file = locate("cifar10_c").read_text().replace("sar, cotta, rotta, lame, roid", "shot")
    Path("cifar10_c").write_text(in_file)
    finished = zoo("run", *data, *code, "--out", "out")
    assert finished.status == 0 and "Leaving out 'eata'" in finished.err, finished.err
    results = pd.read_csv("out/results.csv")
    assert set(results["method"]) == {"static", "bn", "tent", "shot"}
    static = results.query("method == 'static'")
    assert static["n"].tolist() == [6, 6, 12] and set(static["accuracy"]) == {1}
    assert not any(
        "net.py" in Path("out", name).read_text() for name in ("recipe.yaml", "run.json")
    )

    export = ["export", "out", "method=tent", "shift=mixed", "--out", "m.safetensors"]
    assert "--model net.py:build" in zoo(*export).err and zoo(*export, *code).status == 0

    Path("code/parts.py").write_text("GAIN = -1.0")
    assert zoo("run", *data, *code, "--out", "out").status == 0
    assert set(pd.read_csv("out/results.csv").query("method == 'static'")["accuracy"]) == {0}
    assert zoo("validate", *data, "--model", "resnet18").status == 2


def test_a_worker_is_sent_the_code(tiny):
    Path("net.py").write_text(NET.replace("from parts import GAIN", "GAIN = 1"))
    overrides = ["backbone=features", "train.epochs=1"]
    results = run_recipe(tiny, overrides, model="net.py:build", device="cpu", jobs=2)
    assert results["status"].eq("ok").all()
