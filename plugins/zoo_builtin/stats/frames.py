"""Tell a video's repeated frames from new scenes, so that each scene counts as one image."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, conv2d, normalize

from zoo import Labelled
from zoo_builtin.stats.shared import once_a_batch

SIDE = 32
"""Frames are compared at this size."""
MOST_SHIFT = 2
"""One is moved against the other by up to this many of those pixels."""
FALSE_LINKS = 0.02
"""This share of distinct source images of one class come nearer than the limit."""
FARTHEST = 0.7
"""The limit is at most this. It is a correlation of 0.75."""
HISTORY = 32
LEAST_LINKED = 0.4
"""A stream is a video while this share of the last HISTORY images are near the one before."""
CHUNK = 64


def frame_limit(source: Labelled) -> Tensor:
    """The distance within which two successive images may be one scene."""
    by_class = source.batch[source.labels["class"].cpu().numpy().argsort(kind="stable")]
    small = torch.cat([_thumbnails(part.images) for part in by_class.split(CHUNK)])
    return _distances(small).quantile(FALSE_LINKS).clamp(0.05, FARTHEST)


class Frames:
    """Remembers the last image, and which recent ones were near the one before them."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.last = torch.empty(0, 3, SIDE - 1, SIDE - 1)
        self.links: list[bool] = []

    @property
    def is_video(self) -> bool:
        """Whether many recent images were near the one before. A few always are, by chance."""
        return sum(self.links) >= max(LEAST_LINKED * len(self.links), 2)

    def new_scenes(self, images: Tensor) -> np.ndarray:
        """The positions of those of the next images that begin a scene."""
        small = torch.cat([self.last, _thumbnails(images)])
        links = (_distances(small) < self.limit).tolist()[-len(images) :]
        self.last, self.links = small[-1:].clone(), (self.links + links)[-HISTORY:]
        return np.flatnonzero(~(np.array(links) & self.is_video))


@once_a_batch
def _thumbnails(images: Tensor) -> Tensor:
    return avg_pool2d(adaptive_avg_pool2d(images.float().cpu(), SIDE), 2, 1)


def _distances(small: Tensor) -> Tensor:
    """From each thumbnail to the one before: sqrt(2 - 2 r), for the best shift's correlation r.

    The first has none before it, and gets 2.
    """
    inner, found = SIDE - 1 - 2 * MOST_SHIFT, [torch.tensor([2.0])]
    band = torch.ones(2 * MOST_SHIFT + 1, SIDE - 1).triu().tril(inner - 1)  # A row sums a window.
    for first in range(0, len(small) - 1, CHUNK):
        part = small[first : first + CHUNK + 1]
        part = (part - part.mean((1, 2, 3), keepdim=True)).contiguous()
        unmoved = part[:-1, :, MOST_SHIFT:-MOST_SHIFT, MOST_SHIFT:-MOST_SHIFT].flatten(1)
        unmoved = normalize(unmoved - unmoved.mean(1, keepdim=True)).view(-1, 3, inner, inner)
        # For each shift: the product with the earlier image, and the centred window's length.
        products = conv2d(part[1:].flatten(0, 1)[None], unmoved, groups=len(unmoved))[0]
        sums, squares = (band @ x.sum(1) @ band.T for x in (part[1:], part[1:].square()))
        lengths = (squares - sums.square() / (3 * inner**2)).clamp_min(1e-10).sqrt()
        found.append((2 - 2 * (products / lengths).amax((1, 2))).clamp_min(0).sqrt())
    return torch.cat(found)
