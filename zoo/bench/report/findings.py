"""What a reader should take away, and how sure that is."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from zoo.bench.report.gains import Comparison
from zoo.bench.report.score_table import Table
from zoo.bench.report.scores import Metric, percent
from zoo.bench.report.settings import Access

MOST_NAMED = 4


class Finding(NamedTuple):
    """One sentence, and what it rests on."""

    sentence: str
    certainty: str

    def __str__(self) -> str:
        return f"{self.sentence} {self.certainty}"


SMOKE = Finding("Smoke run: it shows that the recipe works.", "The figures mean nothing.")


def of_setting(comparison: Comparison) -> Finding:
    """A method is called best only if its lead over each of the others is clear."""
    gains, baseline, leader = comparison.gains, comparison.baseline, comparison.leader
    where = f"over {comparison.shifts} streams" if comparison.shifts > 1 else "on this stream"
    has_better_oracle = any(gain.oracle and gain.overall.is_better for gain in gains)
    if leader:
        name = leader.method
        name += ", which sees source images," if leader.access == Access.SOURCE_IMAGES else ""
        lead = f"{100 * leader.overall.mean:.1f} points above {baseline}"
        sentence = f"{name} does best {where}: {lead}."
        if comparison.close:
            sentence = f"{name} is {lead} {where}, not clearly ahead of {_named(comparison.close)}."
        sentence = f"Oracles aside, {sentence}" if has_better_oracle else sentence
    else:
        subject = "Only an oracle" if has_better_oracle else "No method"
        sentence = f"{subject} is clearly better than {baseline} {where}."
    return Finding(sentence, " ".join(_evidence(comparison)) or "No other method has finished.")


def _evidence(comparison: Comparison) -> list[str]:
    others = [gain for gain in comparison.gains if not gain.is_baseline]
    if not others:
        return []
    top = comparison.leader or others[0]
    subject = "The gain" if comparison.leader else f"The gain of {top.method}"
    over = f"and {len(top.seeds)} {comparison.unit}s" if top.seeds else "of a single seed"
    interval = f"{100 * top.overall.low:+.1f} to {100 * top.overall.high:+.1f} points"
    said = [f"{subject} has a 95% interval of {interval}, over the test images {over}."]
    helps = (gain for gain in others if gain.access == Access.NO_SOURCE and gain.overall.is_better)
    if comparison.leader and top.access == Access.SOURCE_IMAGES and (free := next(helps, None)):
        said.append(f"With no source, {free.method} gains {100 * free.overall.mean:.1f}.")
    if harmful := [gain.method for gain in others if gain.harms]:
        said.append(f"Worse than {comparison.baseline} on some shift: {_named(harmful)}.")
    return said


def of_settings(comparisons: Sequence[Comparison]) -> Finding:
    """Settings are never pooled, so this counts those in which each method helps."""
    total = len(comparisons)
    helps = Counter(
        gain.method
        for one in comparisons
        for gain in one.gains
        if gain.overall.is_better and not gain.oracle
    )
    best = Counter(one.leader.method for one in comparisons if one.leader and not one.close)
    certainty = "That is by paired 95% intervals, in each setting on its own."
    if not helps:
        has_oracles = any(gain.oracle for one in comparisons for gain in one.gains)
        subject = "Oracles aside, no method" if has_oracles else "No method"
        sentence = f"{subject} clearly beats the baseline in any of the {total} settings."
        return Finding(sentence, certainty)
    most = max(helps.values())
    leaders = [method for method, count in helps.items() if count == most]
    if 2 * most <= total:
        return Finding(
            f"No method clearly beats the baseline in more than {most} of the {total} settings.",
            f"Which one helps depends on the setting. {certainty}",
        )
    where = f"{most} of {total}" if most < total else "both" if total == 2 else f"all {total}"
    if winners := [method for method, count in best.items() if count == total]:
        leaders, claim = winners, "does best"
    else:
        claim = f"clearly {'beat' if leaders[1:] else 'beats'} the baseline"
    harmful = {gain.method for one in comparisons for gain in one.gains if gain.harms}
    if risky := [method for method in leaders if method in harmful]:
        certainty += f" On some shift, {_named(risky)} also did worse than the baseline."
    gains = [gain for one in comparisons for gain in one.gains]
    seeing = {gain.method for gain in gains if gain.access == Access.SOURCE_IMAGES}
    if readers := [method for method in leaders if method in seeing]:
        certainty += f" {_named(readers)} may see source images."
    has_better_oracle = any(gain.oracle and gain.overall.is_better for gain in gains)
    aside = "Oracles aside, " if winners and has_better_oracle else ""
    return Finding(f"{aside}{_named(leaders)} {claim} in {where} settings.", certainty)


def without_comparison(tables: Sequence[Table], cells: pd.DataFrame, metric: Metric) -> Finding:
    """The first figure of the first table, where no method can be set against a baseline."""
    why = "There is no finished baseline with another method beside it."
    for table in tables:
        for method, row in table.rows.items():
            if (score := row[-1]) and score.mean is not None and score.interval:
                low, high = score.ends(metric)
                where = "on average" if table.columns[1:] else f"on {table.columns[0]}"
                return Finding(
                    f"{method} has a class {metric} of {percent(score.mean, metric):.1f}% {where}.",
                    f"Its 95% interval is {low:.1f} to {high:.1f}%, in {table.title}. {why}",
                )
    finished = (cells["status"] == "ok").sum()
    return Finding("No method has finished yet.", f"Cells done: {finished} of {len(cells)}.")


def _named(methods: Sequence[str]) -> str:
    if len(methods) > MOST_NAMED:
        methods = [*methods[: MOST_NAMED - 1], f"{len(methods) - MOST_NAMED + 1} others"]
    return " and ".join(filter(None, [", ".join(methods[:-1]), methods[-1]]))
