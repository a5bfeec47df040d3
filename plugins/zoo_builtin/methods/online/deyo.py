"""Destroy your object."""

from math import log

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import interpolate

from zoo import Logits, Model, OnlineMethod, Subset, masked_mean, may_hold
from zoo_builtin.methods.online.lower_layers import lower_affines
from zoo_builtin.nn.losses import entropy

GRID = 4


class Deyo(OnlineMethod):
    """Minimise the entropy of predictions that depend on the object's shape."""

    citation = "Lee et al., Entropy is not enough for test-time adaptation, 2024"

    margin: PositiveFloat = 0.5
    """A reliable image has an entropy below this share of ln K, for K classes."""
    difference: float = 0.2
    """Shuffling an image's patches must lower its top probability by more than this."""

    def parameters(self, model: Model) -> list[nn.Parameter]:
        return lower_affines(model)

    def adapt(self, images: Tensor) -> Logits:
        logits = self.forward(images, keep=True)
        reliable = {h: entropy(z) < self.margin * log(z.shape[1]) for h, z in logits.items()}
        candidates = Subset(torch.stack(list(reliable.values())).any(0))
        if not may_hold(candidates.mask.any()):
            return logits
        with torch.no_grad():
            shuffled = self.forward_subset(shuffle_patches(candidates.pick(images)), candidates)
        losses, kept = [], {}
        for head, scores in logits.items():
            entropies = entropy(scores)
            top, winner = scores.detach().softmax(1).max(1)
            # The paper's pseudo-label probability difference, PLPD.
            drop = top - shuffled[head].softmax(1).gather(1, winner[:, None])[:, 0]
            kept[head] = reliable[head] & (drop > self.difference)
            weights = (0.4 * log(scores.shape[1]) - entropies.detach()).exp() + drop.exp()
            losses.append(masked_mean(weights * entropies, kept[head]))
        self.step(losses, when=torch.stack(list(kept.values())).any())
        return logits


def shuffle_patches(images: Tensor) -> Tensor:
    """Each image with its 4 x 4 patches in an order of its own."""
    count, channels, *shape = images.shape
    tall, wide = (side // GRID for side in shape)
    patches = interpolate(images, (GRID * tall, GRID * wide), mode="bilinear", antialias=True)
    patches = patches.unfold(2, tall, tall).unfold(3, wide, wide).flatten(2, 3)
    order = torch.rand(count, 1, GRID**2, 1, 1, device=images.device).argsort(2)
    patches = patches.take_along_dim(order, 2).unflatten(2, (GRID, GRID))
    joined = patches.transpose(3, 4).reshape(count, channels, GRID * tall, GRID * wide)
    return interpolate(joined, shape, mode="bilinear", antialias=True)
