"""Find the images that show one scene: copies, near-duplicates and the frames of a video.

Statistics that took them for independent images would be far too sure of themselves.
"""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, normalize

SIDE = 32
"""Images are compared at this size."""
MOST_SHIFT = 2
"""One is moved against the other by up to this many of those pixels."""
CANDIDATES = 3
"""Each image is compared with this many others: the nearest at a quarter of that size."""
COPY = 0.08
"""Within this distance, two images are one scene whatever the reference shows."""
FARTHEST = 0.45
"""Beyond this they never are. It is a correlation of 0.9."""
USUAL_GAP = 0.2
"""The limit if there is no reference."""
MOST_REFERENCES = 1000
CHUNK = 1024


def find_scenes(images: Tensor, reference: Tensor | float | None = None) -> np.ndarray:
    """For each of these (N, 3, H, W) images, the position of the first image of its scene.

    Two images are linked if they are nearer than distinct images usually come, which the
    `reference` images show: shop photos of shoes are all alike, and holiday photos are not.
    `reference` may also be the `duplicate_limit` of such images.
    """
    limit = duplicate_limit(reference) if isinstance(reference, Tensor) else reference or USUAL_GAP
    if len(images) < 2:
        return np.arange(len(images))
    distances, neighbours = _nearest(images)
    rows, columns = (distances < limit).nonzero(as_tuple=True)
    ends = (rows.numpy(), neighbours[rows, columns].numpy())
    links = coo_array((np.ones(len(rows)), ends), shape=(len(images), len(images)))
    groups = connected_components(links, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups]


def duplicate_limit(reference: Tensor) -> float:
    """The distance that nine in ten of these images keep from all others, copies aside."""
    if len(reference) > 1:
        nearest = _nearest(reference[:MOST_REFERENCES])[0].amin(1)
        if len(distinct := nearest[nearest > COPY]):
            return float(np.clip(distinct.quantile(0.1).item(), COPY, FARTHEST))
    return USUAL_GAP


def thumbnails(images: Tensor) -> Tensor:
    """All that `find_scenes` reads of these images, on the CPU."""
    return adaptive_avg_pool2d(images.float().cpu(), SIDE)


def _nearest(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's distances to its candidates, and their positions.

    A distance is sqrt(2 - 2 r), for the correlation r of the pixels at the best shift.
    """
    small = thumbnails(images)
    coarse = _unit(avg_pool2d(small, 4))
    rows = torch.arange(len(small)).split(CHUNK)
    neighbours = torch.cat([_candidates(coarse, own) for own in rows])
    smooth, inner = avg_pool2d(small, 2, 1), SIDE - 1 - 2 * MOST_SHIFT
    centres = _unit(smooth[..., MOST_SHIFT:-MOST_SHIFT, MOST_SHIFT:-MOST_SHIFT])[neighbours]
    best = torch.full(neighbours.shape, -1.0)
    for top, left in np.ndindex(2 * MOST_SHIFT + 1, 2 * MOST_SHIFT + 1):
        moved = _unit(smooth[..., top : top + inner, left : left + inner])
        best = best.maximum((centres @ moved[..., None])[..., 0])
    return (2 - 2 * best).clamp_min(0).sqrt(), neighbours


def _candidates(coarse: Tensor, rows: Tensor) -> Tensor:
    """One is the nearest earlier image. Else a frame's copies would link only to each other."""
    similarity, places = coarse[rows] @ coarse.T, torch.arange(len(coarse))
    similarity[places == rows[:, None]] = -4
    nearest = similarity.topk(min(CANDIDATES, len(coarse)) - 1).indices
    earlier = (similarity - 2 * (places > rows[:, None])).argmax(1, keepdim=True)
    return torch.cat([nearest, earlier], 1)


def _unit(images: Tensor) -> Tensor:
    """Rows of length 1, with each channel centred, or a tint would outweigh a faint picture.

    A trace of the tint and a constant remain, by which blank images of one colour are alike.
    """
    means = images.mean((2, 3), keepdim=True)
    tint = means - means.mean(1, keepdim=True)
    return normalize((images - means + 1e-2 * tint + 1e-4).flatten(1))
