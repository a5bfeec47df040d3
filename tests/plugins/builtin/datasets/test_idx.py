import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from zoo import ZooError
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.idx import Idx
from zoo_builtin.datasets.idx_files import read_idx

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 5), dtype=np.uint8)
LABELS = np.array([1, 2, 3, 1, 2, 3], np.uint8)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_set(suffix="", pack=bytes):
    folder = Path("set")
    folder.mkdir(exist_ok=True)
    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(IMAGES)))
        (folder / f"{part}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(LABELS)))
    return folder


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
@pytest.mark.parametrize("archived", [False, True])
def test_raw_gzipped_and_zipped_files_are_alike(suffix, pack, archived):
    root = write_set(suffix=suffix, pack=pack)
    data = Idx(root=Path(shutil.make_archive("set", "zip", root)) if archived else root).load()
    assert np.array_equal(data.read(7), IMAGES[1])
    assert [data.classes["class"][label] for label in data.labels["class"][:3]] == ["1", "2", "3"]
    assert list(data.tags["part"]) == ["train"] * 6 + ["test"] * 6


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("train-images-idx3-ubyte", idx(IMAGES)[:-1], "is truncated: its header promises 6"),
        ("train-images-idx3-ubyte", gzip.compress(idx(IMAGES))[:-20], "truncated or damaged"),
        ("train-images-idx3-ubyte", idx(LABELS) * 2, "not an IDX file"),
        ("train-images-idx3-ubyte", b"\0\0\x08\x03" + b"\xff" * 12, "4 GiB"),
        ("t10k-labels-idx1-ubyte", idx(LABELS[:5]), "has 6 images, but t10k-labels.* has 5 labels"),
    ],
    ids=range(5),
)
def test_a_damaged_file_is_named_with_the_cause(name, content, words):
    (write_set() / name).write_bytes(content)
    with pytest.raises(ZooError, match=words):
        Idx(root=Path("set")).load()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.booleans(), st.integers(0, 60), st.binary(min_size=1, max_size=4))
def test_any_damage_gives_images_or_our_own_error(zipped, place, noise):
    content = gzip.compress(idx(IMAGES), mtime=0) if zipped else idx(IMAGES)
    Path("file").write_bytes(content[:place] + noise + content[place + 1 :])
    try:
        assert read_idx(Files(Path()), "file", 3).ndim == 3
    except ZooError as error:
        assert "file" in str(error)
