import shutil
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image

from zoo import ZooError
from zoo.core.contracts.resize import Resize
from zoo.data.decode import decode
from zoo.data.reading import as_shown
from zoo.models.training.augment import augment
from zoo_builtin.datasets.pair_folders import PairFolders


def reopened(image, kind, **options):
    image.save(file := BytesIO(), kind, **options)
    return Image.open(file)


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        (reopened(Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (reopened(Image.new("RGB", (9, 9), (0, 102, 204)).convert("P"), "GIF"), (0, 102, 204)),
        (reopened(Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "PNG"), (255, 255, 255)),
        (reopened(Image.new("LA", (9, 9), (0, 128)), "PNG"), (127, 127, 127)),
        (reopened(Image.new("P", (9, 9), 0), "PNG", transparency=0), (255, 255, 255)),
        (reopened(Image.fromarray(np.full((9, 9), 16384, np.uint16)), "PNG"), (64, 64, 64)),
        (reopened(Image.new("1", (9, 9), 1), "PNG"), (255, 255, 255)),
    ],
)
def test_images_load_as_a_viewer_shows_them(image, colour):
    np.testing.assert_allclose(
        as_shown(image, Resize(8, 8)), np.broadcast_to(colour, (8, 8, 3)), atol=2
    )


def test_exif_rotation_is_applied():
    left_half_white = Image.fromarray(np.uint8(255) * (np.indices((32, 32))[1] < 16))
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn a quarter clockwise to view.
    shown = as_shown(reopened(left_half_white, "JPEG", exif=exif), Resize(8, 8))
    assert shown[:3].min() > 240 and shown[5:].max() < 15


def test_every_unreadable_file_is_named_and_can_be_skipped(photos):
    whole = decode(PairFolders(root=photos, size=8))
    folder = photos / "release_dataset/images/dry cat"
    (folder / "empty.jpg").touch()
    (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:200])
    with pytest.raises(ZooError, match=r"(?s)2 images.*cut\.png.*empty\.jpg.*skip_unreadable"):
        decode(PairFolders(root=photos, size=8))
    assert (
        decode(PairFolders(root=photos, size=8, skip_unreadable=True)).fingerprint
        == whole.fingerprint
    )


def test_the_cache_follows_content_and_not_the_path(photos, own_cache, tmp_path):
    first = decode(PairFolders(root=photos, size=8))
    assert isinstance(first.pixels, np.memmap) and first.pixels.shape == (54, 8, 8, 3)
    moved = shutil.move(photos, tmp_path / "moved")
    assert decode(PairFolders(root=moved, size=8)).fingerprint == first.fingerprint
    assert len(list(own_cache.glob("images/*"))) == 1
    Image.new("RGB", (5, 5)).save(moved / "release_dataset/images/wet dog/3.png")
    assert decode(PairFolders(root=moved, size=8)).fingerprint != first.fingerprint


def test_augmentation_treats_each_image_by_itself():
    torch.manual_seed(0)
    images = torch.zeros(200, 3, 16, 16)
    images[:, :, 5, 3] = 1
    spots = augment(images, ["flip", "crop"])[:, 0].nonzero()[:, 1:].tolist()
    assert len(spots) == 200
    assert set(map(tuple, spots)) == {(r, c) for r in (4, 5, 6) for c in (2, 3, 4, 11, 12, 13)}
