from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

import zoo

CLASSES = {"<script>": 3, "=1+1": 4, "[red]": 6, "Ring": 30}
"""Each class's name, and its polygon's corners."""


def write_images(folder, classes, each, seed, *, fog=False, flat=False):
    rng = np.random.default_rng(seed)
    for name, corners in classes.items():
        for _ in range(each):
            image = Image.new("RGB", (32, 32), tuple(rng.integers(0, 50, 3).tolist()))
            circle, colour = (
                (*rng.uniform(14, 18, 2), rng.uniform(10, 13)),
                tuple(rng.integers(150, 256, 3).tolist()),
            )
            if corners:
                ImageDraw.Draw(image).regular_polygon(
                    circle, corners, rng.uniform(-8, 8), colour, width=0
                )
                if corners > 10:
                    ImageDraw.Draw(image).regular_polygon((*circle[:2], 6), corners, 0, "black")
            else:
                ImageDraw.Draw(image).line(
                    [(6, 6), circle[:2], (26, 6), circle[:2], (16, 28)], colour, 6
                )
            image = image.point(lambda v: 170 + v // 5) if fog else image
            path = folder / ("" if flat else name) / f"{rng.integers(10**9)}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
    return folder


@pytest.fixture(scope="session")
def own(tmp_path_factory, shared_cache):
    """A model file, the folder that trained it, and folders from the field."""
    root = tmp_path_factory.mktemp("own")
    source = write_images(root / "source", CLASSES, 60, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZOO_CACHE", str(shared_cache))
        model = zoo.train(source, backbone="cnn5_bn", size=16, epochs=20, device="cpu")
    zoo.save(model, root / "model.safetensors")
    return SimpleNamespace(
        model=root / "model.safetensors",
        source=source,
        clean=write_images(root / "clean", CLASSES, 20, 1),
        fog=write_images(root / "fog", CLASSES, 20, 2, fog=True),
        more_fog=write_images(root / "more_fog", CLASSES, 20, 6, fog=True),
        flat_fog=write_images(root / "flat", CLASSES, 20, 3, fog=True, flat=True),
        new=write_images(root / "new", {"fork": 0, "ring": 30}, 15, 4),
        rings=write_images(root / "rings", {"RING": 30}, 50, 5),
    )


@pytest.fixture(scope="session")
def lopsided(tmp_path_factory):
    """Fogged images of two of the four classes, at 95:5."""
    folder = tmp_path_factory.mktemp("lopsided")
    write_images(folder, {"<script>": 3}, 190, 7, fog=True)
    return write_images(folder, {"[red]": 6}, 10, 8, fog=True)


@pytest.fixture
def accuracy():
    def accuracy(model, folder):
        found = zoo.predict(zoo.load(model), folder, device="cpu")
        return np.mean([p.labels["class"].lower() == p.path.split("/")[-2].lower() for p in found])

    return accuracy


@pytest.fixture(scope="session")
def noise(tmp_path_factory):
    """Bright blotches, which are none of the shapes."""
    folder, rng = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for number in range(60):
        blotches = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8))
        blotches.resize((32, 32), Image.Resampling.BICUBIC).save(folder / f"{number}.png")
    return folder
