import os
import threading
import time
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from zoo import Collection, ZooError
from zoo.core.contracts.resize import Resize
from zoo.data import reading
from zoo.data.decode import decode, only
from zoo.data.folders import list_images
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.folder import Folder

GREY = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize(
    ("deepen", "said"),
    [
        (lambda grey: (grey * 257).astype("u2"), ""),
        (lambda grey: (grey * 16).astype("u2"), "as 12-bit"),
        (lambda grey: (grey * 4).astype("u2"), "as 10-bit"),
        (lambda grey: grey.astype("i4"), "as 8-bit"),
        (lambda grey: (grey * 8 - 1000).astype("i4"), "-1000 is black and 1040 white"),
        (lambda grey: (grey / 255).astype("f4"), "0 is black and 1 white"),
        (lambda grey: np.where(grey, grey, np.nan).astype("f4"), "0 is black and 256 white"),
        (lambda grey: (grey / 127.5 - 1).astype("f4"), "-1 is black and 1 white"),
    ],
)
def test_deep_images_share_one_range_so_a_dark_one_stays_dark(deepen, said, capsys):
    Path("d").mkdir()
    for name, grey in {"bright": GREY, "dark": GREY // 20}.items():
        Image.fromarray(deepen(grey)).save(f"d/{name}.tif")
    dataset, collection = list_images("d", size=16)
    resize = Resize(16, 16, pixel_ranges=decode(dataset).pixel_ranges)
    for place, grey in ((1, GREY // 20), (0, GREY)):
        pixels = decode(dataset, only(collection, np.array([place])), resize=resize).pixels
        np.testing.assert_array_equal(pixels[0, ..., 0], grey)
    err = capsys.readouterr().err
    assert said in err if said else "black" not in err


def test_the_callers_image_is_left_alone_and_gives_a_folders_pixels():
    Image.effect_mandelbrot((400, 300), (-2, -1, 1, 1), 20).convert("RGB").save("large.jpg")
    with Image.open("large.jpg") as image:
        shown = reading.as_shown(image, Resize(16, 16))
        assert image.size == (400, 300) and np.asarray(image).shape == (300, 400, 3)
    np.testing.assert_array_equal(shown, decode(Folder(root=Path("large.jpg"), size=16)).pixels[0])


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("shape", [(24, 24), (12, 24)])
def test_resizing_is_timms_to_the_pixel(mode, shape):
    from timm.data import create_transform

    theirs = create_transform(
        (3, *shape), crop_pct=0.9, crop_mode=mode, interpolation="bilinear", normalize=False
    )
    ours, rng = Resize(*shape, 0.9, mode, "bilinear", (124, 116, 104)), np.random.default_rng(0)
    for sides in rng.integers(10, 90, (20, 2)):
        image = Image.fromarray(rng.integers(0, 256, (*sides, 3), dtype=np.uint8))
        shown = reading.as_shown(image, ours)[:: 24 // shape[0]]
        np.testing.assert_array_equal(shown, theirs(image).permute(1, 2, 0))


@pytest.mark.parametrize("mode", ["fit", "center", "center_floor", "squash", "border"])
@pytest.mark.parametrize("shape", [(1, 700), (700, 1), (5, 900), (900, 5)])
def test_a_strip_is_not_enlarged_whole_and_gives_the_same_crop(mode, shape, monkeypatch):
    strip = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    resize, areas = Resize(24, 24, 0.875, mode), []

    def measured(image, size, *rest, real=Image.Image.resize, **options):
        areas.append(size[0] * size[1])
        return real(image, size, *rest, **options)

    monkeypatch.setattr(Image.Image, "resize", measured)
    shown = reading.as_shown(strip, resize)
    assert max(areas) <= 27 * 27
    monkeypatch.setattr("zoo.core.contracts.resize.STRIP_RATIO", np.inf)
    np.testing.assert_allclose(shown, reading.as_shown(strip, resize).astype(int), atol=1)


def test_a_side_past_the_limit_is_refused():
    with pytest.raises(ZooError, match="1,000,000 pixels a side"):
        reading.as_shown(Image.new("1", (10**6 + 1, 1)), Resize(8, 8))


@pytest.mark.parametrize("error", [MemoryError(), OSError(5, "Input/output error")])
def test_a_passing_failure_is_not_cached(photos, own_cache, monkeypatch, error):
    def image(files, name, real=Files.image):
        if name.endswith("dry cat/0.png"):
            raise error
        return real(files, name)

    with (
        monkeypatch.context() as patch,
        pytest.raises(ZooError, match=r"0\.png: (too little|Input)"),
    ):
        patch.setattr(Files, "image", image)
        decode(Folder(root=photos, size=8))
    assert len(decode(Folder(root=photos, size=8)).pixels) == 54


def test_a_pipe_is_named_and_not_waited_for_and_further_frames_are_named(capsys):
    Path("d").mkdir()
    os.mkfifo("d/pipe.png")
    frames = [Image.new("L", (8, 8), shade) for shade in (10, 200)]
    frames[0].save("d/stack.tif", save_all=True, append_images=frames[1:])
    assert decode(Folder(root=Path("d"), size=8, skip_unreadable=True)).pixels.max() == 10
    err = capsys.readouterr().err
    assert "pipe.png: empty" in err and "first frame" in err


def test_large_images_are_decoded_on_few_threads(monkeypatch):
    Image.new("RGB", (10, 10)).save(file := BytesIO(), "png")
    threads = set()

    def to_pixels(image, resize):
        threads.add(threading.get_ident())
        time.sleep(0.002)

    monkeypatch.setattr(reading, "_to_pixels", to_pixels)
    monkeypatch.setattr(reading, "_count_cores", lambda: 16)
    monkeypatch.setattr(reading, "LARGE_PIXELS", 99)
    collection = Collection(
        read=lambda place: Image.open(BytesIO(file.getvalue())),
        fingerprint="",
        labels={"class": np.zeros(50)},
        classes={},
    )
    assert [place for place, _ in reading.Reader(collection, Resize(8, 8))] == list(range(50))
    assert 0 < len(threads) <= 3
