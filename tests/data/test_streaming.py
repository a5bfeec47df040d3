import errno
import multiprocessing
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from zoo import Collection, Model, Split, ZooError
from zoo.bench.store import RunFolder
from zoo.core.contracts.resize import Resize
from zoo.data import forked, reading
from zoo.data.activations import Activations
from zoo.data.decode import decode, fingerprint, only
from zoo.data.images import Images, Pixels
from zoo.data.splits import draw
from zoo.data.streamed import StreamedImages
from zoo.field.predict import predict
from zoo_builtin.backbones.cnn5 import Cnn5
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.folder import Folder
from zoo_builtin.shifts.corruptions.noise import GaussianNoise
from zoo_builtin.shifts.iid import Iid
from zoo_builtin.shifts.mixed import Mixed

needs_fork = pytest.mark.skipif(not forked.can_fork(), reason="processes decode only on Linux")


@pytest.fixture
def large(monkeypatch):
    """Makes every set of files count as too large to decode first."""
    monkeypatch.setattr("zoo.data.decode.MOST_FILES", 0)


@pytest.fixture
def forking(monkeypatch):
    monkeypatch.setattr(reading, "_count_cores", lambda: 4)
    monkeypatch.setattr(reading, "FEWEST_IMAGES_TO_FORK", 0)


@pytest.fixture
def table(patterns):
    return Path(shutil.copytree(patterns.parent, "images"), patterns.name).absolute()


def counting(count, opened):
    """A collection whose image k is a square of the colour k, and that lists what is opened."""

    def read(place):
        opened.append(place)
        return Image.new("RGB", (8, 8), (place % 256, place // 256, 0))

    labels = {"class": np.zeros(count, int)}
    return Collection(read=read, fingerprint="", labels=labels, classes={"class": ["a"]})


def numbers(pixels):
    return (pixels[:, 0, 0].astype(int) @ [1, 256, 0]).tolist()


def streamed(collection):
    return decode(Folder(root=Path(), size=8), collection, resize=Resize(8, 8), streamed=True)


def whole(data):
    images = Images.plain(Pixels(data.pixels, torch.device("cpu")), np.arange(len(data.collection)))
    return Split(data.collection, images)


@pytest.mark.parametrize("shift", [Iid(), Mixed(shifts=(GaussianNoise(), Iid()))])
def test_a_stream_has_the_cached_pixels_from_any_position(patterns, shift):
    def stream(**how):
        return draw(whole(decode(Folder(root=patterns, size=12), **how)), shift, 0)._images

    expected, images = stream().read(np.arange(470)), stream(streamed=True)
    for positions in (range(300, 331), range(331, 470), [469, 3, 3, 40], [7], [8], range(470)):
        assert torch.equal(images.read(np.array(positions)), expected[positions])


def test_it_decodes_ahead_in_the_streams_order_and_nothing_before(monkeypatch):
    monkeypatch.setattr(reading, "_count_cores", lambda: 2)
    opened, order = [], np.random.default_rng(0).permutation(5000)
    images = streamed(counting(5000, opened)).pixels
    opened.clear()
    for first in range(3200, 4000, 50):
        assert numbers(images.read(order, np.arange(first, first + 50))) == [*order[first:][:50]]
        assert len(images._blocks) <= 21
    images._reader._pool.shutdown()
    assert sorted(opened) == sorted(order[3200 : 4000 + reading.LEAST_READ_AHEAD])


@pytest.mark.parametrize(("share", "decodings"), [(0.25, 2), (0, 4)])
def test_images_that_recur_are_kept_where_they_fit(monkeypatch, share, decodings):
    monkeypatch.setattr("zoo.data.streamed.DISK_SHARE", share)
    images = streamed(counting(300, opened := [])).pixels
    opened.clear()
    for epoch in range(4):
        order = np.random.default_rng(epoch).permutation(300)
        assert numbers(images.read(order, np.arange(300))) == order.tolist()
        assert epoch or not images._recurring._count
    assert len(opened) == 300 * decodings


def test_arrays_of_the_right_size_pass_through_no_decoder():
    pixels = np.random.default_rng(0).integers(0, 256, (90, 8, 8, 3), np.uint8)
    images = streamed(replace(counting(90, opened := []), arrays=pixels.__getitem__)).pixels
    opened.clear()
    np.testing.assert_array_equal(images.read(np.arange(90)[::-1], np.arange(9)), pixels[:80:-1])
    np.testing.assert_array_equal([image for _, image in images._reader], pixels)
    assert not opened


def test_a_long_streams_features_come_at_once_and_the_same_from_any_position(monkeypatch):
    monkeypatch.setattr("zoo.data.activations.MOST_SORTED_PIXELS", 0)
    model, seen = Model(Cnn5(), 8, {"class": "ab"}).eval(), []
    data = whole(streamed(counting(1000, [])))
    features = Model.features
    monkeypatch.setattr(
        Model, "features", lambda self, x, *span: seen.append(len(x)) or features(self, x, *span)
    )
    late = Activations(model).logits(draw(data, None, 0)._images, np.arange(600, 620))
    assert seen == [256]
    unbroken = Activations(model).logits(draw(data, None, 0)._images, np.arange(1000))
    assert torch.equal(late["class"], unbroken["class"][600:620])


@needs_fork
def test_processes_read_an_archive_as_threads_do_and_name_the_same_files(photos, request):
    next(photos.rglob("0.png")).write_bytes(b"junk")
    collection = Folder(root=Path(shutil.make_archive("p", "zip", photos)), labels=False).load()
    on_threads = reading.Reader(collection, Resize(8, 8))
    expected = dict(on_threads)
    request.getfixturevalue("forking")
    here, before = [], set(multiprocessing.active_children())
    noting = replace(collection, read=lambda place: here.append(place) or collection.read(place))
    reader = reading.Reader(noting, Resize(8, 8))
    np.testing.assert_equal(dict(reader), expected)
    assert reader.unreadable == on_threads.unreadable and here == list(reader.unreadable) != []
    children = set(multiprocessing.active_children()) - before
    reader._pool.shutdown()
    del reader
    assert len(children) == 4 and not any(child.is_alive() for child in children)


@needs_fork
@pytest.mark.parametrize("fault", ["dies", "hangs", "cannot start"])
def test_threads_take_over_from_a_process_that_fails(forking, monkeypatch, fault):
    parent, plain = os.getpid(), counting(100, [])

    def read(place):
        if os.getpid() != parent:
            os._exit(1) if fault == "dies" else os.read(os.pipe()[0], 1)
        return plain.read(place)

    def refuse():
        raise OSError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr(forked, "PATIENCE_SECONDS", 0.1)
    if fault == "cannot start":
        monkeypatch.setattr(os, "fork", refuse)
    reader = reading.Reader(replace(plain, read=read, fork_safe=True), Resize(8, 8))
    assert numbers(np.stack([pixels for _, pixels in reader])) == list(range(100))


def test_the_fingerprint_reads_no_checksum_and_follows_changes_but_not_moves(
    table, large, monkeypatch
):
    def of(root, size=12):
        return decode(Folder(root=root, size=size)).fingerprint

    monkeypatch.delattr(Files, "checksums")
    first = of(table)
    moved = Path(shutil.move(table.parent, "moved"), table.name)
    assert of(moved) == first != of(moved, 16)
    content = bytearray(moved.with_name("1.png").read_bytes())
    content[60] ^= 1
    moved.with_name("1.png").write_bytes(content)
    assert (second := of(moved)) != first
    moved.write_text(moved.read_text().replace("2.png,2,", "2.png,3,", 1))
    assert of(moved) not in (first, second)


def test_a_sample_reads_only_its_own_files(table):
    def of(places):
        return fingerprint(only(Folder(root=table).load(), np.array(places)))

    before = of([0, 1]), of([1, 2])
    Image.new("RGB", (5, 5)).save(Folder(root=table).load().files[2])
    assert of([0, 1]) == before[0] and of([1, 2]) != before[1]


def test_a_set_that_does_not_fit_the_disk_is_streamed(patterns, own_cache, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=2000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert isinstance(decode(Folder(root=patterns, size=12)).pixels, StreamedImages)


def test_skipping_and_deep_ranges_are_as_in_the_cache(own_cache):
    Path("d").mkdir()
    for name, value in enumerate((100, 1000, 4000)):
        Image.fromarray(np.full((8, 8), value, np.uint16)).save(f"d/{name}.png")
    Path("d/1b.png").write_bytes(b"junk")
    dataset = Folder(root=Path("d"), size=8, skip_unreadable=True)
    data = decode(dataset, streamed=True)
    assert not list(own_cache.rglob("pixels.u8"))
    cached = decode(dataset)
    assert data.pixel_ranges == cached.pixel_ranges == {"integer": (0, 4096)}
    np.testing.assert_array_equal(data.pixels.read(np.arange(3), np.arange(3)), cached.pixels)


def predictions(out):
    folder = RunFolder(Path(out))
    arrays = [folder.arrays(cell["key"], "") for cell in folder.manifest()["cells"]]
    return [[own[name] for name in ("image", "confidence/class")] for own in arrays]


def test_a_run_is_the_same_streamed_and_one_stored_from_the_cache_goes_on(run, learns, request):
    overrides = "methods=[static, tent]", "shifts=[class_shift, gaussian_noise]"
    run(*overrides, out="cached")
    stored = RunFolder(Path("cached")).manifest()["fingerprint"]
    request.getfixturevalue("large")
    run(*overrides)
    np.testing.assert_equal(predictions("out"), predictions("cached"))
    assert RunFolder(Path("out")).manifest()["fingerprint"].startswith("streamed-")
    run(*overrides, "repeats=2", out="cached")
    assert RunFolder(Path("cached")).manifest()["fingerprint"] == stored


def test_an_unreadable_file_is_named_and_its_repair_loses_no_cell(zoo, tiny, learns, table, large):
    def run():
        shifts = "shifts=[{use: subset, images: 5}, iid]"
        return zoo("run", tiny, f"data.root={table}", shifts, "--out", "out")

    assert run().status == 0
    (few, _), (all_tested, _) = predictions("out")
    shutil.rmtree("out")
    files = Folder(root=table).load().files
    bad = Path(files[np.setdiff1d(all_tested, few)[0]])
    content, _ = bad.read_bytes(), bad.write_bytes(b"junk")
    assert run().status == 1
    errors = pd.read_csv("out/results.csv")["error"].dropna()
    assert len(errors) and errors.str.contains(f"{bad.name}: empty, or not an image").all()

    bad.write_bytes(content)
    other = Path(files[few[0]])
    times = other.stat().st_atime_ns, other.stat().st_mtime_ns
    other.touch()
    assert "on other images" in run().err
    os.utime(other, ns=times)
    finished = run()
    assert finished.status == 0 and "1 of 2 cells are done" in finished.err
    bad.touch()
    assert "on other images" in run().err


def test_predict_gives_the_same_answers_on_a_large_folder_and_names_bad_files(table, request):
    model = Model(Cnn5(), 12, {"class": "abc"}).eval()
    expected = list(predict(model, table, device="cpu"))
    request.getfixturevalue("large")
    table.with_name("469.png").write_bytes(b"junk")
    found = []
    with pytest.raises(ZooError, match=r"469\.png"):
        found.extend(predict(model, table, device="cpu"))
    assert [(p.path, p.labels) for p in found] == [
        (p.path, p.labels) for p in expected if Path(p.path).name != "469.png"
    ]
