"""Files of over 8 bits a channel. They are built byte by byte, as Pillow writes few of them."""

import struct
import zlib
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from zoo.core.contracts.resize import Resize
from zoo.data.decode import decode
from zoo.data.given import given_pixels
from zoo.data.reading import as_shown
from zoo_builtin.datasets.folder import Folder

GREY = np.arange(256).reshape(16, 16)
COLOUR = np.stack([GREY, GREY.T, 255 - GREY], 2)


def tiff(values, *, white_is_zero=False, deflate=False, planar=False, bits=None, turn=1):
    order = ">" if values.dtype.byteorder == ">" else "<"
    channels = values.shape[2] if values.ndim == 3 else 1
    strips = [plane.tobytes() for plane in (np.moveaxis(values, 2, 0) if planar else [values])]
    if bits == 12:
        strips = [bytes.fromhex("".join(f"{value:03x}" for value in values.flat))]
    strips = [zlib.compress(strip) for strip in strips] if deflate else strips
    sizes = [len(strip) for strip in strips]
    tags = {
        256: [values.shape[1]],
        257: [values.shape[0]],
        258: [bits or 8 * values.itemsize] * channels,
        259: [8 if deflate else 1],
        262: [2 if channels > 1 else int(not white_is_zero)],
        273: np.cumsum([8, *sizes[:-1]]).tolist(),
        274: [turn],
        277: [channels],
        278: [values.shape[0]],
        279: sizes,
        284: [1 + planar],
        339: [" uif".index(values.dtype.kind)] * channels,
    }
    body, entries = b"".join(strips), b""
    for tag, numbers in tags.items():
        packed = struct.pack(f"{order}{len(numbers)}H", *numbers)
        if len(packed) > 4:
            body, packed = body + packed, struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI4s", tag, 3, len(numbers), packed)
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def png(values):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + zlib.crc32(name + data).to_bytes(4)

    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def shown(content, **ranges):
    """What a path, a folder and an open image all give, the last of them twice."""
    resize, image = Resize(16, 16, pixel_ranges=ranges), Image.open(BytesIO(content))
    Path("image.tif").write_bytes(content)
    first, *others = given_pixels(["image.tif", image, image], resize).numpy()
    others += list(decode(Folder(root=Path("image.tif")), resize=resize).pixels)
    np.testing.assert_array_equal(others, [first] * 3)
    return first


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("white_is_zero", [False, True])
@pytest.mark.parametrize(
    ("dtype", "black", "step"),
    [
        ("u1", 0, 1),
        ("<u2", 0, 257),
        (">u2", 0, 257),
        ("<u2", 0, 16),
        ("<u4", 0, 0x01010101),
        ("<i2", -1000, 8),
        (">i2", -32768, 257),
        (">i4", -(10**6), 10**4),
        ("<f4", 0, 1 / 255),
        (">f4", 0, 1),
    ],
)
def test_grey_tiffs_of_every_depth_show_the_picture(dtype, black, step, white_is_zero, deflate):
    values = (black + step * (255 - GREY if white_is_zero else GREY)).astype(dtype)
    found = shown(tiff(values, white_is_zero=white_is_zero, deflate=deflate))
    np.testing.assert_allclose(found[..., 0], GREY, atol=int(white_is_zero))


@pytest.mark.parametrize("white_is_zero", [False, True])
def test_a_dark_tiff_that_says_it_has_12_bits_stays_dark(white_is_zero):
    values = (4095 - GREY if white_is_zero else GREY).astype("<u2")
    found = shown(tiff(values, bits=12, white_is_zero=white_is_zero))
    np.testing.assert_array_equal(found[..., 0], GREY // 16)


def test_a_nearly_white_image_in_which_0_is_white_stays_so_for_a_16_bit_model():
    content = tiff(GREY.astype("<u2"), white_is_zero=True)
    assert shown(content, integer=(0, 2**16)).min() == 255


def test_a_dark_image_widened_from_8_bits_stays_dark():
    np.testing.assert_array_equal(shown(tiff((GREY // 9 * 257).astype("<u2")))[..., 0], GREY // 9)


@pytest.mark.parametrize("step", [257, 16])
@pytest.mark.parametrize(
    "write",
    [
        png,
        lambda values: png(np.dstack([values, np.full((16, 16), 65535)])),
        lambda values: tiff(values.astype("<u2")),
        lambda values: tiff(values.astype(">u2"), deflate=True),
        lambda values: tiff(values.astype(">u2"), planar=True),
        lambda values: tiff(np.rot90(values).astype("<u2"), turn=6),
        lambda values: b"P6 16 16 65535\n" + values.astype(">u2").tobytes(),
    ],
    ids=["png", "alpha", "tiff", "deflate", "planar", "turned", "ppm"],
)
def test_deep_colour_keeps_its_lower_bits(write, step):
    np.testing.assert_array_equal(shown(write(COLOUR * step)), COLOUR)


def test_deep_grey_with_alpha_lies_on_white():
    found = shown(png(np.dstack([GREY * 16, np.where(GREY % 2, 65535, 0)])))
    np.testing.assert_array_equal(found[..., 0], np.where(GREY % 2, GREY, 255))


@pytest.mark.parametrize("dtype", ["u1", "<u2"])
def test_a_tiff_that_is_not_square_is_turned_once(dtype):
    upright = (GREY[:8] * (np.iinfo(dtype).max // 255)).astype(dtype)
    np.testing.assert_array_equal(shown(tiff(np.rot90(upright), turn=6)), shown(tiff(upright)))


@pytest.mark.parametrize("picture", [GREY, COLOUR])
@pytest.mark.parametrize("dtype", ["u2", ">u2", "i2", "i4", "f4", "f8"])
def test_arrays_are_read_at_the_recorded_range(dtype, picture):
    resize = Resize(16, 16, pixel_ranges={"integer": (0, 4096), "float": (0, 4096)})
    found = given_pixels((picture * 2).astype(dtype), resize)[0]
    np.testing.assert_array_equal(
        found, as_shown(Image.fromarray(np.uint8(picture // 8)), Resize(16, 16))
    )


def test_every_training_image_counts_for_the_range_and_no_test_image():
    for part, tops in {"train": [200] * 299 + [4000], "test": [60000]}.items():
        Path("d", part, "a").mkdir(parents=True)
        for number, top in enumerate(tops):
            Image.fromarray(np.array([[0, top]], "u2")).save(f"d/{part}/a/{number}.png")
    assert decode(Folder(root=Path("d"), size=8)).pixel_ranges == {"integer": (0, 4096)}
    stated = decode(Folder(root=Path("d"), size=8, pixel_range=(-5, 5)))
    assert stated.pixel_ranges["integer"] == (-5, 5) and stated.pixels[:, :, -1].min() == 255


def test_hounsfield_units_keep_their_negative_values():
    values = np.linspace(-1000, 3000, 256).reshape(16, 16).astype("<i2")
    np.testing.assert_allclose(shown(tiff(values))[..., 0], GREY, atol=1)


def test_the_one_transparent_value_of_a_deep_png_is_white():
    Image.fromarray((GREY * 16).astype("u2")).save(file := BytesIO(), "png", transparency=48)
    np.testing.assert_array_equal(shown(file.getvalue())[..., 0], np.where(GREY == 3, 255, GREY))
