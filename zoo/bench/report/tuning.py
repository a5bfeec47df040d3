"""What tuning selected, on which evidence, and where that evidence is weak."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo.bench.report.results import Results, StoredRun
from zoo.bench.selection import Ranking
from zoo.pages.markup import Bold, Sheet

FEW_IMAGES = 200
"""With fewer, the 95% interval of an accuracy near one half is wider than ±7 points."""

SCOPE = ["holdout", "backbone", "shots", "batch_size", "seed", "shifts"]
"""What tells one method's selections apart."""


@dataclass(frozen=True)
class Selected:
    """One selection among a method's candidates."""

    scope: dict[str, Any]
    candidates: list[str]
    ranking: Ranking
    images: int | None
    """How many different validation images its streams have."""


@dataclass(frozen=True)
class TunedMethod:
    """All of one method's selections in a run."""

    name: str
    rule: str
    selections: list[Selected]

    @property
    def evidence(self) -> str:
        """What it was selected on."""
        if self.rule == "target-tuned":
            return "labelled validation images of each target (an oracle)"
        return f"the source's validation images under {self.selections[0].scope['shifts']}"

    def finding(self) -> str:
        """The options that won, and how often."""
        winners = Counter(one.ranking.winner for one in self.selections if one.ranking.winner)
        total = len(self.selections)
        won = [
            options if count == total else f"{options} ({count} of {total})"
            for options, count in winners.most_common()
        ]
        return f"{self.name}, tuned on {self.evidence}: {', '.join(won) or 'no winner'}."

    def warnings(self) -> Iterator[str]:
        """Ties, selections on few images, and candidates that failed."""
        total = len(self.selections)
        decided = [one.ranking for one in self.selections if one.ranking.winner]
        if ties := [ranking.best for ranking in decided if len(ranking.best) > 1]:
            yield (
                f"{self.name}: {len(ties)} of {total} selections ended in a tie, such as between "
                f"{' and '.join(ties[0])}. The first listed won."
            )
        if few := [s.images for s in self.selections if s.images and s.images < FEW_IMAGES]:
            yield (
                f"{self.name}: {len(few)} of {total} selections had too few validation images, "
                f"as few as {min(few)}. With under {FEW_IMAGES}, chance may pick the winner."
            )
        failures = {name: why for s in self.selections for name, why in s.ranking.failures.items()}
        for options, reason in failures.items():
            yield f"{self.name} {options} failed in tuning, and was passed over: {reason}"

    def sheet(self) -> Sheet:
        """Each selection's validation accuracies."""
        varying = [key for key in SCOPE if len({s.scope[key] for s in self.selections}) > 1]
        candidates = list(dict.fromkeys(name for s in self.selections for name in s.candidates))
        rows = [[", ".join(varying) or "holdout", "images", *candidates]]
        for one in self.selections:
            label = ", ".join(str(one.scope[key]) for key in varying or ["holdout"])
            entries = (_entry(one.ranking, name) for name in candidates)
            rows.append([label, str(one.images or ""), *entries])
        return Sheet(f"{self.name}, on {self.evidence}", rows, ["bold is the winner"])


def tuned_methods(results: Results) -> list[TunedMethod]:
    """Those of every run."""
    methods: dict[tuple[int, str], TunedMethod] = {}
    for place, run in enumerate(results.runs):
        for record, ranking in zip(run.manifest["selections"], run.rankings, strict=True):
            name = record["method"]
            method = methods.setdefault((place, name), TunedMethod(name, record["rule"], []))
            method.selections.append(_selected(run, record, ranking))
    return list(methods.values())


def tuning_table(methods: list[TunedMethod]) -> pd.DataFrame:
    """The content of tuning.csv: a row for each selection and candidate."""
    return pd.DataFrame(
        one.scope
        | {
            "method": method.name,
            "selection": method.rule,
            "candidate": name,
            "accuracy": one.ranking.scores.get(name),
            "images": one.images,
            "selected": name == one.ranking.winner,
            "error": one.ranking.failures.get(name, ""),
        }
        for method in methods
        for one in method.selections
        for name in one.candidates
    )


def _selected(run: StoredRun, record: dict[str, Any], ranking: Ranking) -> Selected:
    trials = record["trials"]
    shifts = dict.fromkeys(cell["shift"] for cell in next(iter(trials.values())))
    described = record | {"shifts": ", ".join(shifts)}
    images = None
    if finished := next(iter(ranking.scores), None):
        streams = [run.folder.images(cell["key"]) for cell in trials[finished]]
        images = len(np.unique(np.concatenate(streams)))
    return Selected({key: described[key] for key in SCOPE}, list(trials), ranking, images)


def _entry(ranking: Ranking, candidate: str) -> str:
    if candidate not in ranking.scores:
        return "failed" if candidate in ranking.failures else ""
    text = f"{100 * ranking.scores[candidate]:.1f}"
    return Bold(text) if candidate == ranking.winner else text
