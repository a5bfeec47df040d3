"""What labels on a random part of the images show, at 90% however often one looks."""

from dataclasses import dataclass, field, replace
from math import ceil, inf
from typing import Any, Self

import numpy as np
from scipy.stats import hypergeom, ks_2samp

from zoo.engine.scoring.betting import Game, bound_in_any_order, bound_in_rounds, split_risk
from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.intervals import Interval

MARGIN = 0.05
"""An accuracy is settled when it is known to within this."""
TIE = 0.01
"""Two models whose accuracies are known to lie this near are as good as each other."""
UNPLANNED_DRAWS = 50
"""Where nobody planned a round, the risk is split as for one of this size."""
FIRST_DEVIATIONS, LATER_DEVIATIONS = 2.0, 2.9
"""About how many standard errors an interval reaches, after a first round and after later ones."""
FALSE_SUSPICION = 0.01
"""The chance that a random draw is taken for a biased one, at most."""


def _nothing() -> np.ndarray:
    return np.zeros(0, int)


@dataclass(frozen=True)
class Draw:
    """Images that were drawn at random to be labelled, each as likely as any other of a pool."""

    order: np.ndarray
    """Their positions, in the order drawn."""
    population: float
    """How many images the pool has. It is more than were read, if a folder is large."""
    rounds: tuple[int, ...] = ()
    """The totals that were planned before looking. With none, the order plays no part."""
    pool: np.ndarray | None = None
    """For each image, whether it could be drawn. None if all could."""
    unlabelled: np.ndarray = field(default_factory=_nothing)
    """Those that have no label yet. Hard images are skipped first, so these could go either way."""
    aside: np.ndarray = field(default_factory=_nothing)
    """The positions of images that no figure speaks of."""

    @property
    def positions(self) -> np.ndarray:
        """Those that have a label."""
        return self.order[~np.isin(self.order, self.unlabelled)]

    @property
    def coins(self) -> np.ndarray:
        """A uniform number for each round. Its images seed it, so every look finds the same."""
        seeds = (self.order[:end].tolist() for end in self.rounds)
        return np.array([np.random.default_rng(seed).random() for seed in seeds])

    def __len__(self) -> int:
        return len(self.positions)

    def members(self, images: int) -> np.ndarray:
        """For each of the images that were read, whether it is of the pool."""
        return np.ones(images, bool) if self.pool is None else self.pool

    def among(self, is_kept: np.ndarray) -> Self:
        """Its part within some images, which is a random draw of those."""
        old = self.members(len(is_kept)) & ~np.isin(np.arange(len(is_kept)), self.aside)
        population = np.rint(self.population * (is_kept & old).sum() / max(old.sum(), 1))
        return replace(self._only(is_kept[self.order]), population=population, pool=is_kept & old)

    def without(self, positions: np.ndarray) -> Self:
        """As a draw of the other images: those that a model was fitted on cannot judge it."""
        new = np.setdiff1d(positions, self.aside).astype(int)
        gone = len(new) if self.pool is None else int(self.pool[new].sum())
        kept = self._only(~np.isin(self.order, new))
        return replace(kept, population=self.population - gone, aside=np.union1d(self.aside, new))

    def _only(self, is_kept: np.ndarray) -> Self:
        ends = {end - int((~is_kept[:end]).sum()) for end in self.rounds}
        return replace(self, order=self.order[is_kept], rounds=tuple(sorted(ends - {0})))


def sampled_accuracy(
    hits: np.ndarray, draw: Draw, expected: np.ndarray | None = None, belief: Interval | None = None
) -> Interval:
    """The share of the pool that is answered rightly. Arrays have an entry for every image.

    `expected` is a guess at each answer's chance of being right, and `belief` one at the result.
    Neither may have seen the labels. Good ones narrow the interval. Bad ones cannot make it miss.
    """
    if not len(draw):
        return Interval(0.5, 0, 1)
    guesses = np.full(len(hits), 0.5) if expected is None else np.clip(expected, 0, 1).astype(float)
    pool = guesses[draw.among(np.ones(len(hits), bool)).members(len(hits))]
    is_known = ~np.isin(draw.order, draw.unlabelled)
    y, own = hits[draw.order].astype(float), guesses[draw.order]
    risks = split_risk(belief, min(draw.rounds, default=UNPLANNED_DRAWS))
    game = Game(y * is_known, own, pool, risks, draw.coins)
    low, high = _bound(game, draw), 1 - _bound(game.mirrored(np.where(is_known, y, 1)), draw)
    # The regression estimate: it corrects for a draw that was easier or harder than the pool.
    y, own = y[is_known], own[is_known]
    slope = np.clip(((y - y.mean()) * own).mean() / max(pool.var(), 1e-9), 0, 1)
    value = float(np.clip(y.mean() + slope * (pool.mean() - own.mean()), 0, 1))
    return Interval(value, min(low, value), max(high, value))


def _bound(game: Game, draw: Draw) -> float:
    certain = float(game.outcomes.sum() / draw.population)
    if len(game.outcomes) >= draw.population:
        return certain
    if draw.rounds:
        return max(bound_in_rounds(game, draw.population, draw.rounds), certain)
    return max(bound_in_any_order(game), certain)


def sampled_gain(before: np.ndarray, after: np.ndarray, is_changed: np.ndarray, draw: Draw) -> Gain:
    """The difference of two models' accuracies, given their hits and where their answers differ.

    Only there can one be right and the other wrong, so only those labels count. Changed answers
    outside the pool could go either way.
    """
    own, is_judged = draw.among(is_changed), ~np.isin(np.arange(len(is_changed)), draw.aside)
    images, is_covered = max(is_judged.sum(), 1), own.members(len(is_changed))
    score = sampled_accuracy((1.0 + after - before) / 2, own)
    known = _as_gain(score).scaled(is_covered.sum() / images)
    unknown = float((is_changed & is_judged & ~is_covered).sum() / images)
    return Gain(known.value, known.low - unknown, known.high + unknown)


def sampled_recalls(labels: np.ndarray, hits: np.ndarray, draw: Draw) -> dict[Any, Interval]:
    """For each class among the drawn labels. Each interval holds on its own.

    Nobody knows beforehand how many images of a class there are or will be drawn, so neither the
    pool's size nor its rounds can help.
    """
    names, own = labels[draw.positions], hits[draw.positions]
    return {name: _running(own[names == name]) for name in np.unique(names).tolist()}


def sampled_recall_gains(
    labels: np.ndarray, before: np.ndarray, after: np.ndarray, draw: Draw
) -> dict[Any, Gain]:
    """The difference of two models' recalls, for each class among the drawn labels."""
    found = sampled_recalls(labels, (1.0 + after - before) / 2, draw)
    return {name: _as_gain(own) for name, own in found.items()}


def running_accuracy(right: int, labelled: int) -> Interval:
    """Of a stream, from labels of images that were picked without regard to their answers."""
    return _running(np.repeat([1.0, 0.0], [right, labelled - right]))


def running_gain(won: int, lost: int, labelled: int) -> Gain:
    """Likewise, from the images that only one model, and only the other, got right."""
    return _as_gain(_running(np.repeat([1.0, 0.0, 0.5], [won, lost, labelled - won - lost])))


def _running(outcomes: np.ndarray) -> Interval:
    return sampled_accuracy(outcomes, Draw(np.arange(len(outcomes)), inf))


def _as_gain(score: Interval) -> Gain:
    """From the mean of 1 for a win, 0 for a loss and a half for neither."""
    return Gain(2 * score.value - 1, 2 * score.low - 1, 2 * score.high - 1)


def labels_for_accuracy(
    accuracy: float, labelled: int = 0, population: float | None = None, explained: float = 0
) -> int:
    """About how many more labels, in one round, would bring the interval to within `MARGIN`.

    `explained` is the variance of the guesses. They are trusted to halve a label's, at most.
    """
    share = min(max(accuracy, 2 * MARGIN), 1 - 2 * MARGIN)
    variance = max(share * (1 - share) - explained, share * (1 - share) / 2)
    # A first round is small, so it plans for a later one.
    needed = variance * (LATER_DEVIATIONS / MARGIN) ** 2
    return _more_labels(needed, labelled, population)


def labels_for_gain(
    gain: Gain, changed: float, labelled: int, population: float | None = None
) -> int:
    """About how many more would tell which model is better, if the gain is as it seems.

    `changed` is the share of answers that differ, and the counts are of those images alone.
    """
    if gain.low > 0 or gain.high < 0 or max(-gain.low, gain.high) <= TIE:
        return 0
    # Without labels, it plans for a model that wins two of three disagreements.
    net = max(abs(gain.value), TIE) / changed if labelled else 1 / 3
    deviations = LATER_DEVIATIONS if labelled else FIRST_DEVIATIONS
    return max(_more_labels((deviations / net) ** 2, labelled, population), 1)


def _more_labels(needed: float, labelled: int, population: float | None) -> int:
    """`needed` is the total, if there were no end to the images."""
    return max(ceil(needed / (1 + needed / (population or inf))) - labelled, 0)


def looks_random(is_labelled: np.ndarray, *columns: np.ndarray) -> bool:
    """Whether the labelled images are like the others in each column, of numbers or categories."""
    count, chances = int(is_labelled.sum()), []
    if count in (0, len(is_labelled)):
        return True
    for column in columns:
        if column.dtype.kind == "f":
            chances.append(
                ks_2samp(column[is_labelled], column[~is_labelled], method="asymp").pvalue
            )
            continue
        _, codes, sizes = np.unique(column, return_inverse=True, return_counts=True)
        drawn = np.bincount(codes[is_labelled], minlength=len(sizes))
        law = hypergeom(len(column), sizes, count)
        chances.append(2 * len(sizes) * np.minimum(law.cdf(drawn), law.sf(drawn - 1)).min())
    return bool(min(chances) * len(chances) > FALSE_SUSPICION)
