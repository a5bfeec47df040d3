"""95% intervals of an accuracy, and of a difference that is paired image by image."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from zoo.bench.report.results import Results, Row
from zoo.bench.report.settings import STREAM

LEAST_HARM = 0.01
"""A smaller loss of accuracy is not flagged, however certain it is."""


@dataclass(frozen=True)
class Estimate:
    """An accuracy, or a difference of two, with its interval."""

    mean: float
    low: float
    high: float

    @property
    def is_better(self) -> bool:
        """Whether the whole interval lies above zero."""
        return self.low > 0

    @property
    def is_worse(self) -> bool:
        """Whether the whole interval lies below zero, and the loss is a point or more."""
        return self.high < 0 and self.mean <= -LEAST_HARM


ByDraw = dict[tuple[object, ...], pd.Series]
"""For each holdout, shift, segment, seed and repeat: a value for each image, by its number."""


def hits_by_draw(results: Results, rows: Iterable[Row]) -> ByDraw:
    """1 for each right answer in one method's finished rows, and else 0."""
    return {
        (*(row[key] for key in STREAM), row.get("segment"), row["seed"], row["repeat"]): (
            results.hits(row)
        )
        for row in rows
        if row["status"] == "ok"
    }


def subtract(own: ByDraw, baseline: ByDraw) -> ByDraw:
    """The differences, in the draws in which both met the same images."""
    return {
        draw: hits - baseline[draw]
        for draw, hits in own.items()
        if draw in baseline and hits.index.equals(baseline[draw].index)
    }


def accuracy(hits: ByDraw) -> Estimate:
    """The mean over the draws, from 0 to 1."""
    return _wilson(*_mean_and_margin(hits))


def difference(differences: ByDraw) -> Estimate:
    """The mean over the draws, from -1 to 1."""
    mean, margin, images = _mean_and_margin(differences)
    share = _wilson((mean + 1) / 2, margin / 2, images)
    return Estimate(mean, 2 * share.low - 1, 2 * share.high - 1)


def means_by_seed(values: ByDraw) -> list[float]:
    """The mean of each seed or, if there is one seed, of each repeat."""
    means = np.array([own.to_numpy().mean() for own in values.values()])
    seeds, repeats = np.array([draw[-2:] for draw in values]).T
    units = seeds if len(set(seeds)) > 1 else repeats
    return [float(means[units == unit].mean()) for unit in np.unique(units)]


def _mean_and_margin(values: ByDraw) -> tuple[float, float, int]:
    """The mean, half its t interval, and the number of images. The variance is the sum of two:

    - Between test images: the sum over images of (the image's share of the mean's residual)².
      An image counts once, in however many streams it comes.
    - Between seeds or, with one seed, repeats: their means' variance over their number.

    The degrees of freedom are Satterthwaite's.
    """
    arrays = [own.to_numpy() for own in values.values()]
    mean = float(np.mean([own.mean() for own in arrays]))
    residuals = np.concatenate([(own - own.mean()) / (len(own) * len(arrays)) for own in arrays])
    images = np.concatenate([own.index for own in values.values()])
    by_image = np.bincount(images, residuals)[np.bincount(images) > 0]
    parts = [(float(np.square(by_image).sum()), max(len(by_image) - 1, 1))]
    if len(seeds := means_by_seed(values)) > 1:
        parts.append((float(np.var(seeds, ddof=1)) / len(seeds), len(seeds) - 1))
    variance = sum(part for part, _ in parts)
    if variance < 1e-12:
        return mean, 0.0, len(by_image)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    return mean, float(stdtrit(freedom, 0.975) * variance**0.5), len(by_image)


def _wilson(share: float, margin: float, images: int) -> Estimate:
    """Wilson's interval, for as many independent images as would give this margin.

    It agrees with share ± margin where that is narrow, and never leaves the range from 0 to 1.
    A share of 0 or 1 shows no variance, so there the images themselves are counted.
    """
    spread = share * (1 - share)
    pull = margin**2 / spread if spread else 1.96**2 / images  # z² / n
    centre, half = share + pull / 2, (margin**2 + pull**2 / 4) ** 0.5
    low, high = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return Estimate(share, max(low, 0.0), min(high, 1.0))  # Against rounding.
