"""Say in plain words how two sets of images differ."""

from math import log

import torch
from torch import Tensor

FLOOR = 1 / 255
MEASURES = (
    ("darker", "brighter", 0.06),
    ("lower in contrast", "higher in contrast", log(1.25)),
    ("less colourful", "more colourful", log(1.4)),
    ("bluer", "redder", 0.06),
    ("blurrier", "sharper", log(1.15)),
    ("smoother", "noisier", log(1.5)),
)
"""For each of `looks`: the words for less and for more, and the least change that shows."""
IMPLIED = {"noisier": "sharper", "blurrier": "smoother", "lower in contrast": "smoother"}
"""The first change causes the second, which is then not worth a word."""


def looks(images: Tensor) -> Tensor:
    """(N, 6) measures of [0, 1] images, on the CPU. All but the first and fourth are logarithms."""
    x = images.float().cpu()
    grey = x.mean(1)

    def step(pixels: int) -> Tensor:
        down, across = (
            grey[:, pixels:] - grey[:, :-pixels],
            grey[..., pixels:] - grey[..., :-pixels],
        )
        return (down.square().mean((1, 2)) + across.square().mean((1, 2))).sqrt() + FLOOR / 2

    # Edges are few, so the median of the finest diagonal detail measures noise (Donoho, 1995).
    noise = grey.diff(dim=1).diff(dim=2).abs().flatten(1).median(1).values
    measures = [
        grey.mean((1, 2)),
        (grey.std((1, 2)) + FLOOR).log(),
        ((x.amax(1) - x.amin(1)).mean((1, 2)) + FLOOR).log(),
        (x[:, 0] - x[:, 2]).mean((1, 2)),
        (step(1) / step(4)).log(),
        (noise + FLOOR).log(),
    ]
    return torch.stack(measures, 1)


def changes_in_words(source: Tensor, target: Tensor) -> list[str]:
    """How the target's median looks differ from the source's. The clearest change comes first."""
    moves = target.median(0).values - source.median(0).values
    errors = source.std(0, correction=0) * (1 / len(source) + 1 / len(target)) ** 0.5
    sizes = {
        (more if move > 0 else less): abs(move) / least
        for move, error, (less, more, least) in zip(moves.tolist(), errors, MEASURES, strict=True)
        if abs(move) > max(least, 3 * error)
    }
    implied = {IMPLIED.get(word) for word in sizes}
    return sorted(sizes.keys() - implied, key=lambda word: -sizes[word])
