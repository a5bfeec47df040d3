"""Malformed metadata never stops an image, and an orientation that can be read still applies."""

import struct
import zlib
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, TiffImagePlugin

from zoo import ZooError
from zoo.core.contracts.resize import Resize
from zoo.data.decode import decode
from zoo.data.given import given_pixels
from zoo.field.server.intake import Intake
from zoo_builtin.datasets.folder import Folder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

LEFT_IS_WHITE = Image.fromarray(np.uint8(255) * (np.indices((32, 32))[1] < 16)).convert("RGB")
XMP = b'<rdf:Description tiff:Orientation="6"/>'


def exif(*entries):
    """A block that turns the image a quarter clockwise, with these further entries."""
    rows = [struct.pack("<HHI4s", *entry) for entry in [(274, 3, 1, b"\6"), *entries]]
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(rows)) + b"".join(rows) + bytes(4)


def saved(kind, **options):
    LEFT_IS_WHITE.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def with_chunk(content, name, data, *, at=33, checksum=None):
    checksum = checksum or zlib.crc32(name + data)
    chunk = struct.pack(">I4s", len(data), name) + data + checksum.to_bytes(4)
    return content[:at] + chunk + content[at:]


def with_segment(content, marker, data):
    return content[:2] + struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data + content[2:]


def tiff_with(tag, kind, value):
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.tagtype[65000], tags[65000], tags[274] = kind, value, 6
    return saved("TIFF", tiffinfo=tags).replace(struct.pack("<H", 65000), struct.pack("<H", tag))


def white_side(content):
    """Where the white half is, by path, in a folder and in the server alike."""
    Path("image.png").write_bytes(content)
    resize = Resize(8, 8)
    pixels = given_pixels("image.png", resize)[0].numpy()
    np.testing.assert_array_equal(pixels, decode(Folder(root=Path("image.png"), size=8)).pixels[0])
    np.testing.assert_array_equal(pixels, Intake(resize)._decode(BytesIO(content)))
    return {(True, False): "top", (False, True): "left"}[
        pixels[0, 7, 0] > 128, pixels[7, 0, 0] > 128
    ]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("block", "side"),
    [
        (b"Exif\0\0no header here", "left"),
        (b"Exif\0\0II*\0", "left"),
        (exif((282, 2, 3, b"72"), (296, 3, 1, b"\2")), "top"),
        (exif((282, 1, 1, b"H"), (296, 3, 1, b"\2")), "top"),
        (exif((34665, 4, 1, b"\xff\xff\xff\x7f")), "top"),
        (exif((271, 2, 9999, b"\xff"))[:-9], "top"),
    ],
    ids=["header", "empty", "text for a number", "byte for a number", "pointer", "cut short"],
)
def test_malformed_exif(kind, block, side):
    assert white_side(saved(kind, exif=block)) == side


PNG, JPEG = saved("PNG", exif=exif()), saved("JPEG", exif=exif())
DAMAGED = {
    "jpeg, profile cut short": with_segment(JPEG, 0xE2, b"ICC_PROFILE\0"),
    "jpeg, Photoshop record": with_segment(JPEG, 0xED, b"Photoshop 3.0\08BIM\4\4"),
    "jpeg, only XMP readable": with_segment(
        saved("JPEG", exif=b"Exif\0\0no header"), 0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP
    ),
    "png, profile's method": with_chunk(PNG, b"iCCP", b"name\0\7junk"),
    "png, profile's checksum": with_chunk(PNG, b"iCCP", b"name\0\0junk", checksum=1),
    "png, huge profile": with_chunk(PNG, b"iCCP", b"name\0\0" + zlib.compress(bytes(2**21))),
    "png, EXIF's checksum": with_chunk(saved("PNG"), b"eXIf", exif()[6:], checksum=1),
    "png, text after the pixels": with_chunk(PNG, b"zTXt", b"key\0\7junk", at=-12),
    "tiff, XMP as text": tiff_with(700, 2, XMP.decode()),
    "tiff, XMP as a number": tiff_with(700, 3, 7),
    "tiff, EXIF pointer": tiff_with(34665, 2, "abc"),
    "tiff, interoperability pointer": tiff_with(40965, 4, 5),
    "tiff, profile": tiff_with(34675, 3, 7),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_other_damage_leaves_the_orientation(name):
    assert white_side(DAMAGED[name]) == "top"


@pytest.mark.parametrize("content", [PNG[:-40], JPEG[:200], PNG[:20]])
def test_damaged_pixels_are_still_refused(content):
    with pytest.raises(ZooError, match="cannot be read"):
        white_side(content)


def test_a_colour_profile_is_not_applied_as_in_torchvision():
    from torchvision.datasets.folder import pil_loader

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    Image.new("RGB", (8, 8), (200, 90, 20)).save("image.png", icc_profile=swapped)
    found = given_pixels("image.png", Resize(8, 8))[0]
    np.testing.assert_array_equal(found, pil_loader("image.png"))
