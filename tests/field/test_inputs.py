"""What the commands say of their inputs, and how they treat their outputs."""

import errno
import os
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

from zoo import ZooError, load
from zoo.core.files import replacing, writable, write
from zoo.data.activations import Activations
from zoo.data.folders import Sample, list_images, open_folder, same_images


def test_two_lines_give_the_images_what_is_left_out_and_the_classes(own, capsys):
    shutil.copytree(own.new, "d/train")
    shutil.copytree(own.new / "fork", "d/val/fork")
    Path("d/train/ring/a.dcm").touch()
    capsys.readouterr()
    open_folder("d", "Source")
    assert capsys.readouterr().err.splitlines() == [
        "Source: 45 images in d (30 train, 15 validation). "
        "Leaving out 1 file in no image format that zoo reads (train/ring/a.dcm).",
        "  2 classes, in order: fork, ring. Images of each: 15 to 30.",
    ]


def test_one_image_is_an_input(zoo, own):
    image = next(own.clean.glob("Ring/*"))
    finished = zoo("predict", own.model, image, "--out", "p.csv")
    assert "4 classes, in order: <script>, =1+1, Ring, [red]" in finished.err
    assert pd.read_csv("p.csv").to_numpy()[:, :2].tolist() == [[str(image), "Ring"]]


def test_a_target_is_known_for_its_source_by_content(own):
    shutil.copytree(own.clean, "parts/train")
    shutil.copytree(own.fog, "parts/test")
    Path("flat").mkdir()
    for number, path in enumerate(own.clean.glob("*/*")):
        shutil.copy(path, f"flat/{number}.png")

    def same(source, target):
        return same_images(list_images(source)[1], list_images(target, labels=False)[1])

    assert same(own.clean, shutil.make_archive("flat", "zip", "flat")) and same("parts", "flat")
    assert not same(own.clean, own.fog) and not same("parts", "parts/test")


def test_one_unknown_attribute_spares_the_other_labels(own, capsys):
    model = deepcopy(load(own.model))
    model.classes["attribute"], model.heads["attribute"] = ["dry", "wet"], nn.Linear(model.width, 2)
    model.heads["attribute"].bias.data[0] = 1e6
    paths = sorted(own.clean.glob("Ring/*"))
    rows = [f"{path},Ring,{a}" for path, a in zip(paths, ["wet", "damp", "wet"], strict=False)]
    Path("t.csv").write_text("\n".join(["path,class,attribute", *rows]))
    sample = Sample.of(*list_images("t.csv"), np.arange(3), Activations(model))
    assert sample.labelled(model).labels["attribute"].tolist() == [1, 0, 1]
    assert "no attribute called damp" in capsys.readouterr().err


def test_an_output_may_lie_in_an_input_folder_but_replaces_none_of_its_files(zoo, own):
    shutil.copytree(own.new, "d")
    Path("d/labels.csv").write_text("path,label\n")
    for out in (next(Path("d/fork").iterdir()), Path("d/labels.csv")):
        content = out.read_bytes()
        assert "never overwrites" in zoo("predict", own.model, "d", "--out", out).err
        assert out.read_bytes() == content
    for _ in range(2):
        assert zoo("predict", own.model, "d", "--out", "d/p.csv").status == 0
    Path("d/config.json").write_text("{}")
    with pytest.raises(ZooError, match="never overwrites"):
        writable("d/config.json", "d")


def test_a_link_and_a_pipe_are_written_through_and_a_file_keeps_its_mode():
    Path("real").touch(mode=0o600)
    Path("link").symlink_to("real")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        write(writable(name), "new")
    assert os.read(reader, 9) == Path("real").read_bytes() == b"new"
    os.close(reader)
    assert Path("link").is_symlink() and Path("pipe").is_fifo()
    assert Path("real").stat().st_mode & 0o777 == 0o600


def test_a_full_disk_is_named(zoo, own, own_cache, monkeypatch):
    with pytest.raises(OSError) as raised, replacing(Path("p.csv")):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert raised.value.filename == "p.csv" and not list(Path().iterdir())
    usage = shutil.disk_usage(".")._replace(free=2000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    err = zoo("train", own.new, "--backbone", "cnn5", "--size", 16, "--out", "m.safetensors").err
    assert f"need 23.0 kB, and the disk of {own_cache}" in err and "2.0 kB free" in err
