from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from zoo import ZooError
from zoo.data.splits import divide, draw
from zoo_builtin.datasets.cifar_c import Cifar10C, Cifar100C
from zoo_builtin.datasets.domain_folders import DomainFolders
from zoo_builtin.datasets.imagenet_c import ImageNetC
from zoo_builtin.shifts.domain import Domain
from zoo_builtin.shifts.published import Published


def put(path, grey=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (12, 9), grey).save(path)


@pytest.fixture(params=[Cifar10C, Cifar100C])
def cifar(request, tmp_path):
    kind, clean, corrupted = request.param, tmp_path / "clean/bin", tmp_path / "c"
    clean.mkdir(parents=True)
    corrupted.mkdir()
    records = np.zeros((24, kind.label_bytes + 3072), np.uint8)
    records[:, kind.label_bytes - 1] = np.arange(24) % 2
    records[:, kind.label_bytes + 1] = 255  # Red, in the top row's second pixel.
    for pattern in kind.clean_files.values():
        records.tofile(clean / pattern.replace("*", "1"))
    (clean / kind.names_file).write_text("cat\ndog\n\n")
    np.save(corrupted / "labels.npy", np.arange(20) % 2)
    np.save(
        corrupted / "fog.npy", np.arange(20, dtype=np.uint8).repeat(3072).reshape(20, 32, 32, 3)
    )
    return lambda **options: kind(root=corrupted, source=clean.parent, **options)


def test_cifar_c_has_upright_clean_images_and_a_domain_for_each_severity(cifar):
    data = cifar(severities=(2, 5)).load()
    assert data.classes["class"] == ["cat", "dog"] and data.labels["class"][:3].tolist() == [
        0,
        1,
        0,
    ]
    assert data.read(0).getpixel((1, 0)) == (255, 0, 0) and data.read(0).getpixel((0, 1)) == (
        0,
        0,
        0,
    )
    fog_5 = np.flatnonzero(data.tags["domain"] == "fog_5")
    assert [data.read(place).getpixel((0, 0))[0] for place in fog_5] == [16, 17, 18, 19]
    assert data.reserved.sum() == 8 and set(data.tags["part"][data.reserved]) == {"test"}


def test_cifar_c_validates_on_the_extra_corruptions_and_never_tests_on_them(cifar, tmp_path):
    np.save(tmp_path / "c/spatter.npy", np.load(tmp_path / "c/fog.npy"))
    parts = divide(cifar().load(), None, Published())
    assert set(draw(parts.validation, Domain()).tags["domain"]) == {"spatter_5"}
    assert set(draw(parts.test, Domain()).tags["domain"]) == {"fog_5"}
    assert set(parts.validation.tags["domain"]) == {"clean"}
    with pytest.raises(ZooError, match=r"no domain 'fog_5' in this part.*Choose from: spatter_5"):
        draw(parts.validation, Domain(folder="fog_5"))
    test = divide(cifar(validation=()).load(), None, Published()).test
    assert set(draw(test, Domain()).tags["domain"]) == {"fog_5", "spatter_5"}


def test_cifar_c_names_what_is_missing_or_damaged(cifar, tmp_path):
    with pytest.raises(ZooError, match=r"no snow\.npy\. Choose from: fog"):
        cifar(corruptions=("snow",)).load()
    (tmp_path / "c/fog.npy").write_bytes((tmp_path / "c/fog.npy").read_bytes()[:999])
    with pytest.raises(ZooError, match=r"fog\.npy is truncated"):
        cifar().load()


def test_imagenet_c_runs_with_a_finished_model(tmp_path, run):
    for label in ("n01", "n02"):
        for number in range(14):
            put(tmp_path / f"train/{label}/{number}.JPEG", number)
            for severity in (1, 5):
                put(tmp_path / f"c/weather/fog/{severity}/{label}/{number}.JPEG", 99)
    data = ImageNetC(root=tmp_path / "c", source=tmp_path / "train").load()
    assert dict(zip(*np.unique(data.tags["domain"], return_counts=True), strict=True)) == {
        "clean": 24,
        "fog_5": 10,
    }
    options = ["data={use: imagenet_c, root: c, source: train, size: 16}", "holdout=published"]
    assert run(*options, "shifts={use: domain, folder: fog_5}")["n"].tolist() == [10]

    for number in range(28):
        put(tmp_path / f"c/extra/saturate/5/n0{1 + number % 2}/{number // 2}.JPEG", 50)
    data = ImageNetC(root=tmp_path / "c", source=tmp_path / "train").load()
    photos = np.array([Path(file).name for file in data.files])
    fog, saturate = (set(photos[data.tags["domain"] == name]) for name in ("fog_5", "saturate_5"))
    assert len(fog) == len(saturate) == 5 and not fog & saturate
    assert run(*options, "shifts=domain", "split=validation", out="tuning")["n"].tolist() == [10]


def test_domain_folders_match_classes_across_domains(tmp_path):
    for name in ("PACS/Art/Dog/1.png", "PACS/photo/cat/1.png", "PACS/photo/dog/1.png"):
        put(tmp_path / name)
    data = DomainFolders(root=tmp_path).load()
    assert data.tags["domain"].tolist() == ["art", "photo", "photo"]
    assert [data.classes["class"][k] for k in data.labels["class"]] == ["Dog", "cat", "Dog"]
