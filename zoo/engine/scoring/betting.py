"""Bounds on a mean that hold however often one looks, by betting against each candidate value.

Against the claim "the mean is m", a bettor stakes a part of its wealth on each outcome y being
above a forecast g whose mean is m: wealth *= 1 + bet * (y - g). If the claim is true the game is
fair, so a wealth that starts at r ever reaches 1 with probability r at most (Ville's inequality),
whatever the bets and the forecasts. Claims against which it did are ruled out. Good forecasts only
make that quicker. Waudby-Smith and Ramdas, "Estimating means of bounded random variables by
betting", 2024.

Outcomes lie in [0, 1]. Each function gives the lower bound; the mirrored game gives the upper one.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri
from scipy.stats import norm

from zoo.engine.scoring.intervals import Interval

RISK = 0.1
"""Of ruling out a true claim, from both sides together."""
CLAIMS = np.linspace(0, 1, 1001)
HORIZONS = np.array([3, 12, 50, 200, 800, 3200, 12800])[:, None]
SHARES = np.array([0.1, 0.12, 0.38, 0.22, 0.1, 0.05, 0.03])[:, None]
"""Patient wealth is split among steady bets, each the best for one number of labels."""
ROUND_STAKE = 0.9
"""The share of the wealth that is bet on ruling a claim out by the end of a first round."""
LEAST_GAMBLED = 0.15
"""A stake that has got this far to its goal when its round ends is gambled on a coin."""
MOST_LOST = 0.99
"""Of its wealth, by one bet on one outcome."""
PRIOR_OUTCOMES = 30
"""The forecasts' own variance counts as this many observed outcomes."""
DOUBT = 0.1
"""The chance given to a belief being of no use at all."""


class Game(NamedTuple):
    """All but the outcomes must be chosen without regard to them."""

    outcomes: np.ndarray
    guesses: np.ndarray
    """What each outcome was expected to be."""
    pool: np.ndarray
    """The guesses for everybody who could have been drawn."""
    risks: np.ndarray
    """For each claim, the part of `RISK` that is spent on showing it to be too low."""
    coins: np.ndarray
    """For each round, a uniform random number."""

    def mirrored(self, outcomes: np.ndarray) -> "Game":
        """The game on 1 - `outcomes`. Its opposite coins keep the interval's width steady."""
        rest = RISK - self.risks[::-1]
        return Game(1 - outcomes, 1 - self.guesses, 1 - self.pool, rest, 1 - self.coins)


def split_risk(belief: Interval | None, draws: int) -> np.ndarray:
    """`Game.risks`: most goes to the side of each claim on which the truth is believed to lie.

    The sides are compared two standard errors away, where so many draws begin to tell. A claim is
    ruled out with the same total risk however that is split, so a wrong belief costs only width.
    """
    if belief is None:
        return np.full(len(CLAIMS), RISK / 2)
    step = 2 * np.sqrt(CLAIMS * (1 - CLAIMS) / draws) + 1 / draws
    above, below = (
        (1 - DOUBT) * norm.pdf(truths, belief.value, belief.deviation) + DOUBT
        for truths in (CLAIMS + step, CLAIMS - step)
    )
    return np.asarray(RISK * above / (above + below))


def bound_in_any_order(game: Game) -> float:
    """From independent draws."""
    pairs, counts = np.unique(np.stack([game.outcomes, game.guesses]), axis=1, return_counts=True)
    offset, slope = _tilt(CLAIMS, game.pool.mean())
    variance = CLAIMS * (1 - CLAIMS) - slope**2 * game.pool.var()
    bets = _steady_bets(variance, offset + slope * game.pool.max())
    wealth = np.log(SHARES * game.risks)
    for (outcome, guess), count in zip(pairs.T, counts, strict=True):
        wealth += count * np.log1p(bets * (outcome - offset - slope * guess))
    return _least(logsumexp(wealth, axis=0) >= 0)


def bound_in_rounds(game: Game, population: float, rounds: tuple[int, ...]) -> float:
    """From draws without replacement, in their order. `rounds` are totals fixed beforehand.

    A round's stake w, as a share of the goal, is bet as one hedges an option that pays all or
    nothing: pdf(quantile(w)) / (deviation * sqrt(draws left)). Outcomes come in jumps, so some
    stakes end short of the goal. A last fair bet, on a coin, takes them there with the chance w.
    At the round's end the bound is then nearly as tight as one that allows a single look.
    """
    patient, staked = SHARES * game.risks, np.zeros_like(CLAIMS)
    is_out, squares = np.zeros(len(CLAIMS), bool), np.zeros_like(CLAIMS)
    ends, coins = dict(zip((0, *rounds), rounds, strict=False)), iter(game.coins)
    end, total = 0, 0.0
    mean, spread, highest = game.pool.mean(), game.pool.var(), game.pool.max()
    for step, (outcome, guess) in enumerate(zip(game.outcomes, game.guesses, strict=True)):
        if step in ends:
            end, patient = ends[step], patient + SHARES * staked
            share = ROUND_STAKE * (1 - step / end)  # Or many small rounds would fritter it away.
            staked, patient = share * patient.sum(0), (1 - share) * patient
        left = population - step
        rest = np.clip(CLAIMS + (step * CLAIMS - total) / left, 0, 1)  # What a claim leaves them.
        offset, slope = _tilt(rest, mean)
        expected = np.maximum(rest * (1 - rest) - slope**2 * spread, 0)
        variance = (PRIOR_OUTCOMES * expected + squares) / (PRIOR_OUTCOMES + step) + 1e-9
        worst, surprise = offset + slope * highest, outcome - offset - slope * guess
        if step < end:
            goal = np.maximum(1 - patient.sum(0), 1e-9)
            density = np.exp(-(ndtri(np.minimum(staked / goal, 1)) ** 2) / 2) / np.sqrt(2 * np.pi)
            amount = goal * density / np.sqrt(variance * (end - step))
            staked += np.minimum(amount, MOST_LOST * staked / np.maximum(worst, 1e-9)) * surprise
        patient = np.minimum(patient * (1 + _steady_bets(variance, worst) * surprise), 1)
        lacking = 1 - patient.sum(0)
        is_out |= staked >= lacking
        if step + 1 == end:
            is_gambled = staked >= LEAST_GAMBLED * lacking
            is_out |= is_gambled & (staked >= next(coins) * lacking)
            staked[is_gambled] = 0
        squares, total = squares + surprise**2, total + outcome
        mean = np.clip(mean + (mean - guess) / max(left - 1, 1), 0, 1)
    return _least(is_out)


def _tilt(means: np.ndarray, own: float) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and slopes that give guesses whose mean is `own` these means, within [0, 1]."""
    own = min(max(own, 1e-9), 1 - 1e-9)
    slope = np.minimum(means / own, (1 - means) / (1 - own))
    return means - slope * own, slope


def _steady_bets(variance: np.ndarray, worst: np.ndarray) -> np.ndarray:
    """For each horizon, Kelly's bet on the least gap that so many outcomes can show."""
    kelly = np.sqrt(-2 * np.log(RISK / 2) / (HORIZONS * np.maximum(variance, 1e-9)))
    return np.asarray(np.minimum(kelly, MOST_LOST / np.maximum(worst, 1e-9)))


def _least(is_out: np.ndarray) -> float:
    """The last claim that is ruled out together with all below it."""
    return float(CLAIMS[max(int(np.append(is_out, False).argmin()) - 1, 0)])
