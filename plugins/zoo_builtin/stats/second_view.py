"""Look at an image twice. A model that guesses says something else the second time."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, interpolate

from zoo import Batch, Model

MOST_IMAGES = 128
"""So many get a second look."""
BORDER = 16
"""The second view leaves out this fraction of the side, at each edge."""
MIRROR_COST = 0.2
"""If a mirror changes so many more answers than enlarging does, as of digits, none is used."""
CHUNK = 64


class ImageSample:
    """At most MOST_IMAGES images of a stream, evenly spread over it."""

    def __init__(self) -> None:
        self._kept: list[Tensor] = []
        self._count, self._stride = 0, 1

    def add(self, batch: Batch) -> None:
        """Take in the next images. Only those that are kept are read."""
        first, self._count = self._count, self._count + len(batch)
        while self._count > MOST_IMAGES * self._stride:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        if len(chosen := batch[-first % self._stride :: self._stride]):
            self._kept += (255 * chosen.images).round().byte().cpu()

    @property
    def positions(self) -> slice:
        """Theirs in the stream."""
        return slice(None, None, self._stride)

    @property
    def images(self) -> Tensor:
        """Float (N, 3, H, W), on the CPU."""
        return torch.stack(self._kept) / 255


@torch.no_grad()
def second_logits(model: Model, images: Tensor, *, mirror: bool) -> Tensor:
    """On the CPU, for the images enlarged a little, and mirrored if asked."""
    height, width = images.shape[2:]
    top, left, logits = max(height // BORDER, 1), max(width // BORDER, 1), []
    for part in images.split(CHUNK):
        inner = part.to(model.device)[..., top:-top, left:-left]
        view = interpolate(inner.flip(-1) if mirror else inner, (height, width), mode="bilinear")
        logits.append(model(view)["class"].float().cpu())
    return torch.cat(logits)


def tolerates_mirror(model: Model, images: Tensor, answers: Tensor) -> bool:
    """Whether a mirror changes few of the model's answers for these images."""

    def kept(*, mirror: bool) -> float:
        second = second_logits(model, images, mirror=mirror).argmax(1)
        return (second == answers.cpu()).float().mean().item()

    mirrored = kept(mirror=True)
    return mirrored >= 1 - MIRROR_COST or mirrored >= kept(mirror=False) - MIRROR_COST


def agreement(first: Tensor, second: Tensor) -> tuple[float, float]:
    """How often two views' logits give the same answer: for one image, and for different ones."""
    same, count = first.argmax(1)[:, None] == second.argmax(1), len(first)
    own = same.diagonal().sum().item()
    return own / count, (same.sum().item() - own) / max(count * (count - 1), 1)


def consistency(first: Tensor, second: Tensor, usual: Tensor) -> float:
    """The correlation of two views' logits about the `usual` ones.

    A constant added to an image's logits means nothing, and so does one that a view adds to a
    class's.
    """
    second = second - second.mean(0) + first.mean(0)
    one, other = (z - usual - (z - usual).mean(1, keepdim=True) for z in (first, second))
    return cosine_similarity(one.flatten(), other.flatten(), dim=0).item()
