"""Images as a program holds them: Pillow's, arrays, paths and tensors, alone or in a list."""

from collections.abc import Sequence, Sized
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from zoo.core.contracts.resize import Resize
from zoo.core.errors import ZooError
from zoo.data.depth import DeepImage, is_deep_array
from zoo.data.images import to_bytes
from zoo.data.metadata import open_image
from zoo.data.reading import as_shown, why_unreadable

GivenImage = Image.Image | np.ndarray | Tensor | str | PathLike[str]
CHANNELS = (1, 3, 4)


def given_pixels(images: GivenImage | Sequence[GivenImage], resize: Resize) -> Tensor:
    """A copy, as uint8 (N, size, size, 3). A batch of float tensors stays on its device."""
    if isinstance(images, Tensor | np.ndarray):
        is_batch = images.ndim == 4 or images.dtype == object
    else:
        is_batch = isinstance(images, Sized) and not isinstance(images, str | bytes)
    batch: Sequence[GivenImage] = images if is_batch else [images]  # type: ignore[assignment,list-item]
    if not len(batch):
        raise ZooError("The batch is empty.")
    if isinstance(batch, Tensor) and batch.is_floating_point():
        return _model_input(batch, resize)
    return torch.stack([_one(image, resize) for image in batch])


def _one(image: object, resize: Resize) -> Tensor:
    if isinstance(image, Tensor):
        if image.is_floating_point():
            return _model_input(image[None], resize)[0].cpu()
        image = image.cpu().numpy()
    if isinstance(image, np.ndarray):
        image = _from_array(image, resize)
    if not isinstance(image, Image.Image | str | PathLike):
        raise ZooError(
            f"Give Pillow images, arrays, paths or tensors, not a {type(image).__name__}."
        )
    try:
        if isinstance(image, Image.Image):
            return torch.tensor(as_shown(image, resize))
        with open_image(Path(image).expanduser()) as opened:
            return torch.tensor(as_shown(opened, resize))
    except Exception as error:  # Each decoder has errors of its own.
        name = "An image" if isinstance(image, Image.Image) else image
        raise ZooError(f"{name} cannot be read: {why_unreadable(error)}.") from error


def _model_input(images: Tensor, resize: Resize) -> Tensor:
    """Float tensors are taken to have been resized and cropped for the model."""
    if images.shape[1:] not in ((3, resize.height, resize.width), (3, resize.size, resize.size)):
        raise ZooError(
            f"Give (N, 3, {resize.height}, {resize.width}) images, not {tuple(images.shape)}."
        )
    _require_unit_range(images.min().item(), images.max().item())
    images = images.detach().float()
    if images.shape[2] != images.shape[3]:  # As `Resize` does, repeat pixels to fill a square.
        images = interpolate(images, resize.size, mode="nearest-exact")
    return to_bytes(images)


def _from_array(array: np.ndarray, resize: Resize) -> Image.Image:
    """It is grey, RGB or RGBA, with its channels last or else first."""
    shape = array.shape
    if array.ndim == 3 and shape[2] not in CHANNELS and shape[0] in CHANNELS:
        array = np.moveaxis(array, 0, 2)
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNELS)):
        raise ZooError(f"Give an array of (height, width, 3), not {shape}.")
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if is_deep_array(array, resize.pixel_ranges):
        return DeepImage.of(array).to_8_bits(resize.pixel_ranges)
    if array.dtype.kind == "f":
        _require_unit_range(array.min(), array.max())
        array = (255 * array.astype(np.float32)).round().astype(np.uint8)
    if array.dtype != np.uint8:
        raise ZooError(f"Give images as uint8, or as floats in [0, 1], not as {array.dtype}.")
    return Image.fromarray(np.ascontiguousarray(array))


def _require_unit_range(least: float, most: float) -> None:
    if not 0 <= least <= most <= 1:
        raise ZooError("Give images in [0, 1]. The model normalises them itself.")
