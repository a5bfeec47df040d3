from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from zoo import ZooError
from zoo.bench.store import RunFolder
from zoo_builtin.datasets.idx import Idx
from zoo_unit_surprise.datasets.emnist import Emnist

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 4, 5), dtype=np.uint8)


def write_subset(name):
    for part in ("train", "test"):
        for kind, array in (("images-idx3", IMAGES), ("labels-idx1", np.uint8([1, 2, 3]))):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(f"emnist-{name}-{part}-{kind}-ubyte").write_bytes(header + array.tobytes())


def test_emnist_is_upright_and_its_letters_count_from_1():
    write_subset("balanced")
    write_subset("letters")
    root = Path.cwd()
    for subset, first in (("balanced", "1"), ("letters", "A")):
        data = Emnist(root=root, subset=subset).load()
        assert np.array_equal(data.read(0), IMAGES[0].T)
        assert data.classes["class"][data.labels["class"][0]] == first
    with pytest.raises(ZooError, match=r"Set data\.prefix"):
        Idx(root=root).load()
    with pytest.raises(ZooError, match=r"no file emnist-digits.*emnist-letters-train"):
        Emnist(root=root, subset="digits").load()


def test_real_ones_are_tall(shared_data):
    data = Emnist(root=shared_data / "emnist47").load()
    ones = np.mean([data.read(place) for place in np.flatnonzero(data.labels["class"] == 1)], 0)
    assert len(data) == 39_452 + 8_826 and ones[:, 14].sum() > 2 * ones[14].sum()


def test_emnist_da_folders_load_as_they_are_and_shifted_ones_are_never_trained_on(run, zoo, tiny):
    for domain, shade in (("identity", 0), ("fog", 200)):
        for part in ("train", "valid", "test"):
            for label in (0, 2, 10):
                folder = Path("da", domain, part, str(label))
                folder.mkdir(parents=True)
                for number in range(2):
                    Image.new("L", (8, 8), shade + label).save(folder / f"{number}.png")
    data = ["data={use: emnist_da, root: da, size: 8}", "holdout={use: unseen_classes, seen: 2}"]
    table = run(*data, "shifts=[iid, {use: domain, folder: fog}, new_classes]")
    assert list(table["n"]) == [4, 4, 2]
    folder = RunFolder(Path("out"))
    shades = [folder.samples(shift["samples"]) for shift in folder.manifest()["shifts"].values()]
    assert [set(np.unique(images)) for images in shades] == [{0, 2}, {200, 202}, {10}]
    assert "Choose from: fog." in zoo("run", tiny, *data, "shifts={use: domain, folder: x}").err
