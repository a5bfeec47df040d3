"""A method's difference from the baseline, with a 95% interval paired image by image.

The interval adds two variances: that between test images, each counted once however often it comes,
and that between seeds or, with one seed, repeats. The degrees of freedom are Satterthwaite's.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from zoo.bench.report.results import Results, Row
from zoo.bench.report.settings import DRAW

LEAST_HARM = 0.01
"""A smaller loss of accuracy is not flagged, however certain it is."""


@dataclass(frozen=True)
class Difference:
    """In accuracy, from -1 to 1."""

    mean: float
    margin: float | None
    """Half the interval. None if there are too few images for one."""

    @property
    def is_better(self) -> bool:
        """Whether the whole interval lies above zero."""
        return self.margin is not None and self.mean > self.margin

    @property
    def is_worse(self) -> bool:
        """Whether the whole interval lies below zero, and the loss is a point or more."""
        return self.margin is not None and self.mean < -self.margin and self.mean <= -LEAST_HARM


ByDraw = dict[tuple[object, ...], pd.Series]
"""For each holdout, shift, seed and repeat: a value for each image, indexed by its number."""


def hits_by_draw(results: Results, rows: Iterable[Row]) -> ByDraw:
    """1 for each right answer in one method's finished rows, and else 0."""
    finished = (row for row in rows if row["status"] == "ok")
    return {tuple(row[key] for key in DRAW): results.hits(row).astype(float) for row in finished}


def subtract(own: ByDraw, baseline: ByDraw) -> ByDraw:
    """The differences, in the draws in which both met the same images."""
    return {
        draw: hits - baseline[draw]
        for draw, hits in own.items()
        if draw in baseline and hits.index.equals(baseline[draw].index)
    }


def estimate(differences: ByDraw) -> Difference:
    """The mean over the draws. Its variance is the sum of two:

    - Between test images: the sum over images of (the image's share of the mean's residual)².
      An image counts once, in however many streams it comes.
    - Between seeds or, with one seed, repeats: their means' variance over their number.

    The degrees of freedom are Satterthwaite's.
    """
    values = [own.to_numpy() for own in differences.values()]
    means = np.array([own.mean() for own in values])
    residuals = np.concatenate([(own - own.mean()) / len(own) for own in values]) / len(values)
    images = np.concatenate([own.index for own in differences.values()])
    by_image = np.bincount(images, residuals)[np.bincount(images) > 0]
    if len(by_image) < 2:
        return Difference(float(means.mean()), None)
    parts = [(float(np.square(by_image).sum()), len(by_image) - 1)]
    seeds, repeats = np.array([draw[-2:] for draw in differences]).T
    units = seeds if len(set(seeds)) > 1 else repeats
    draws = np.array([means[units == unit].mean() for unit in np.unique(units)])
    if len(draws) > 1:
        parts.append((draws.var(ddof=1) / len(draws), len(draws) - 1))
    variance = sum(part for part, _ in parts)
    if variance < 1e-12:
        return Difference(float(means.mean()), 0.0)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    return Difference(float(means.mean()), float(stdtrit(freedom, 0.975) * variance**0.5))
