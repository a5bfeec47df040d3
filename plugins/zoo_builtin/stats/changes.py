"""Say in plain words how some images differ from the source's."""

from math import log

import numpy as np

from zoo_builtin.stats.pixel_reference import PixelReference, appearance
from zoo_builtin.stats.pixel_statistics import NAMES

LOOKS = (
    ("darker", "brighter", {"brightness": 1 / 3}, 0.06),
    ("lower in contrast", "higher in contrast", {"contrast": 1}, log(1.25)),
    ("less colourful", "more colourful", {"saturation": 1}, log(1.4)),
    ("bluer", "redder", {"red": 1 / 6, "yellow": 1 / 3}, 0.06),
    ("blurrier", "sharper", {"gradient 0": 1, "gradient 2": -1}, log(1.15)),
    ("smoother", "noisier", {"grain 0": 1}, log(1.5)),
    ("less compressed", "more compressed", {"blocks": 1}, log(1.2)),
)
"""The words for less and for more, the statistics that measure it, and the least change to see."""
WEIGHTS = np.array([[measure.get(name, 0) for name in NAMES] for _, _, measure, _ in LOOKS])
IMPLIED = {"noisier": "sharper", "blurrier": "smoother", "lower in contrast": "smoother"}
"""The first change causes the second, which is then not worth a word."""


def changes_in_words(statistics: np.ndarray, reference: PixelReference) -> list[str]:
    """How the images with these `pixel_statistics` differ. The clearest change comes first."""
    moves = WEIGHTS @ (appearance(statistics).mean(0) - reference.usual)
    deviations = np.sqrt(((WEIGHTS @ reference.covariance) * WEIGHTS).sum(1))
    errors = deviations * np.sqrt(1 / len(statistics) + 1 / reference.images)
    sizes = {
        (more if move > 0 else less): abs(move) / least
        for move, error, (less, more, _, least) in zip(moves, errors, LOOKS, strict=True)
        if abs(move) > max(least, 3 * error)
    }
    implied = {IMPLIED.get(word) for word in sizes}
    return sorted(sizes.keys() - implied, key=lambda word: -sizes[word])


def in_a_sentence(changes: list[str]) -> str:
    """As in "darker, bluer and noisier"."""
    *others, last = changes or ["different"]
    return f"{', '.join(others)} and {last}" if others else last
