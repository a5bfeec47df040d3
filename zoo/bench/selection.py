"""Select among a tuned method's candidates, from their stored validation cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isclose
from statistics import fmean
from typing import Any

from zoo.bench.store import RunFolder


@dataclass(frozen=True)
class Ranking:
    """How one selection's candidates did. They are named by their swept options."""

    scores: dict[str, float]
    """Mean class accuracy over the validation streams, of those that finished them all."""
    failures: dict[str, str]
    """Why each of the others failed."""
    is_complete: bool
    """Whether every candidate has finished or failed."""

    @property
    def best(self) -> list[str]:
        """Those with the highest score, in the recipe's order."""
        highest = max(self.scores.values(), default=0)
        return [name for name, score in self.scores.items() if isclose(score, highest)]

    @property
    def winner(self) -> str | None:
        """The first of the best, once all are in."""
        return next(iter(self.best), None) if self.is_complete else None


def rank(folder: RunFolder, trials: Mapping[str, Sequence[Mapping[str, Any]]]) -> Ranking:
    """The ranking of one selection, whose `trials` are as run.json lists them."""
    scores, failures = {}, {}
    for candidate, cells in trials.items():
        results = {cell["key"]: folder.result(cell["key"]) for cell in cells}
        if all(results.values()):
            scores[candidate] = fmean(r.accuracy["class"] for r in results.values() if r)
        elif failure := next(filter(None, map(folder.failure, results)), None):
            failures[candidate] = failure
    return Ranking(scores, failures, len(scores) + len(failures) == len(trials))
