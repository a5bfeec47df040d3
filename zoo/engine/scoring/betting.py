"""Bounds on a mean that hold however often one looks, by betting against each candidate value.

Against the claim "the mean is m", a bettor stakes a part of its wealth on each outcome y being
above a forecast g whose mean is m: wealth *= 1 + bet * (y - g). If the claim is true the game is
fair, so wealth ever reaches 1 / RISK with probability RISK at most (Ville's inequality), whatever
the bets and the forecasts. Claims against which it did are ruled out. Good forecasts only make that
quicker. Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting", 2024.

Outcomes lie in [0, 1]. Each function gives the lower bound; that of 1 - y gives the upper one.
"""

import numpy as np
from scipy.special import logsumexp, ndtri

RISK = 0.05
"""On each side."""
CLAIMS = np.linspace(0, 1, 1001)
HORIZONS = np.array([12, 50, 200, 800, 3200, 12800])[:, None]
SHARES = np.array([0.15, 0.45, 0.2, 0.1, 0.06, 0.04])[:, None]
"""Patient wealth is split among steady bets, each the best for one number of labels."""
ROUND_STAKE = 0.8
"""The share of the wealth that is bet on ruling a claim out by the end of a planned round."""
BOLDNESS = 1.2
"""Outcomes come in jumps, which the hedge's formula ignores. Larger bets make up for some of it."""
MOST_LOST = 0.99
"""Of its wealth, by one bet on one outcome."""
PRIOR_OUTCOMES = 10
"""The forecasts' own variance counts as this many observed outcomes."""


def bound_in_any_order(outcomes: np.ndarray, guesses: np.ndarray, pool: np.ndarray) -> float:
    """From independent draws. `guesses` are their expected outcomes, and `pool` everybody's."""
    pairs, counts = np.unique(np.stack([outcomes, guesses]), axis=1, return_counts=True)
    offset, slope = _tilt(CLAIMS, pool.mean())
    variance = CLAIMS * (1 - CLAIMS) - slope**2 * pool.var()
    bets = _steady_bets(variance, offset + slope * pool.max())
    wealth = np.log(SHARES) + np.zeros_like(bets)
    for (outcome, guess), count in zip(pairs.T, counts, strict=True):
        wealth += count * np.log1p(bets * (outcome - offset - slope * guess))
    return _least(logsumexp(wealth, axis=0) >= -np.log(RISK))


def bound_in_rounds(
    outcomes: np.ndarray,
    guesses: np.ndarray,
    pool: np.ndarray,
    population: float,
    rounds: tuple[int, ...],
) -> float:
    """From draws without replacement, in their order. `rounds` are totals fixed beforehand.

    A round's stake w, as a share of the goal, is bet as one hedges an option that pays all or
    nothing: pdf(quantile(w)) / (deviation * sqrt(draws left)). At the round's end the bound is
    then nearly as tight as one that allows a single look.
    """
    patient, staked = RISK * SHARES * np.ones_like(CLAIMS), np.zeros_like(CLAIMS)
    is_out, squares = np.zeros(len(CLAIMS), bool), np.zeros_like(CLAIMS)
    ends = dict(zip((0, *rounds), rounds, strict=False))
    end, total, mean, spread, highest = 0, 0.0, pool.mean(), pool.var(), pool.max()
    for step, (outcome, guess) in enumerate(zip(outcomes, guesses, strict=True)):
        if step in ends:
            end, patient = ends[step], patient + SHARES * staked
            staked, patient = ROUND_STAKE * patient.sum(0), (1 - ROUND_STAKE) * patient
        left = population - step
        rest = np.clip(CLAIMS + (step * CLAIMS - total) / left, 0, 1)  # What a claim leaves them.
        offset, slope = _tilt(rest, mean)
        expected = np.maximum(rest * (1 - rest) - slope**2 * spread, 0)
        variance = (PRIOR_OUTCOMES * expected + squares) / (PRIOR_OUTCOMES + step) + 1e-9
        worst, surprise = offset + slope * highest, outcome - offset - slope * guess
        if step < end:
            goal = np.maximum(1 - patient.sum(0), 1e-9)
            density = np.exp(-(ndtri(np.minimum(staked / goal, 1)) ** 2) / 2) / np.sqrt(2 * np.pi)
            amount = BOLDNESS * goal * density / np.sqrt(variance * (end - step))
            staked += np.minimum(amount, MOST_LOST * staked / np.maximum(worst, 1e-9)) * surprise
        patient = np.minimum(patient * (1 + _steady_bets(variance, worst) * surprise), 1)
        is_out |= patient.sum(0) + staked >= 1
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
    kelly = np.sqrt(-2 * np.log(RISK) / (HORIZONS * np.maximum(variance, 1e-9)))
    return np.asarray(np.minimum(kelly, MOST_LOST / np.maximum(worst, 1e-9)))


def _least(is_out: np.ndarray) -> float:
    """The last claim that is ruled out together with all below it."""
    return float(CLAIMS[max(int(np.append(is_out, False).argmin()) - 1, 0)])
