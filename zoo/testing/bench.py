"""The small data and networks on which components are checked."""

from collections import OrderedDict
from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.network import Network
from zoo.core.contracts.split import Split
from zoo.data.images import Images, Pixels

CLASSES = 6
ATTRIBUTES = 4
IMAGES = 288
SIZE = 16


class Small(Backbone):
    """Two convolutions with batch normalisation."""

    def build(self, size: int) -> Network:
        stages = OrderedDict[str, nn.Module](
            conv1=nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()),
            conv2=nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
            pool=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )
        return Network(nn.Sequential(stages), 16, (0.5,) * 3, (0.25,) * 3)


class SmallTransformer(Backbone):
    """A vision transformer of two blocks, for methods that refuse `Small`."""

    def build(self, size: int) -> Network:
        blocks = [
            nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(2)
        ]
        body = nn.Sequential(_PatchTokens(4, 16), *blocks, _MeanToken(), nn.LayerNorm(16))
        return Network(body, 16, (0.5,) * 3, (0.25,) * 3)


class _PatchTokens(nn.Conv2d):
    def __init__(self, patch: int, width: int) -> None:
        super().__init__(3, width, patch, patch)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).flatten(2).mT


class _MeanToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens.mean(1)


def sample(device: str = "cpu", classes: int = CLASSES) -> Split:
    """Noisy images, whose colour tells the class, and whose bright row the attribute."""
    rng, index = np.random.default_rng(0), np.arange(IMAGES)
    order = rng.permutation(IMAGES)
    labels = {"class": order % classes, "attribute": order // classes % ATTRIBUTES}
    colours = rng.integers(0, 160, (classes, 1, 1, 3))[labels["class"]]
    pixels = (colours + rng.integers(0, 96, (IMAGES, SIZE, SIZE, 3))).astype(np.uint8)
    pixels[index, 4 * labels["attribute"]] = 255
    data = Collection(
        read=lambda place: Image.fromarray(pixels[place]),
        fingerprint="",
        labels=labels,
        classes={head: list(map(str, range(own.max() + 1))) for head, own in labels.items()},
    )
    return Split(data, Images.plain(Pixels(pixels, torch.device(device)), index))


def require(condition: object, complaint: str) -> None:
    """Fail the check, even under `python -O`."""
    if not condition:
        raise AssertionError(complaint)


def alike(first: Mapping[str, Tensor], second: Mapping[str, Tensor], tolerance: float = 0) -> bool:
    """Whether they hold the same tensors."""
    return first.keys() == second.keys() and all(
        own.shape == second[name].shape
        and torch.allclose(own, second[name], tolerance, tolerance, equal_nan=True)
        for name, own in first.items()
    )


def cloned(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A copy that no later change reaches."""
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}
