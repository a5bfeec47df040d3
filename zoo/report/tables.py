"""Average cells into tables of methods, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from zoo.report.results import Results

SETTING = ["data", "holdout", "backbone", "shots", "usual_batch", "split"]
"""Cells that differ in any of these are never pooled."""

HARM = 0.01
"""A mean this far below the baseline's is flagged."""

LEGEND = {
    "↓": "at least a point below the baseline",
    "±": "standard deviation over seeds and repeats",
    "(oracle)": "uses labelled target validation data",
    "(offline)": "sees the whole target before it predicts",
    "/": "how many of its cells finished",
}


@dataclass(frozen=True)
class Score:
    """One entry of a table."""

    mean: float | None
    spread: float | None = None
    finished: int = 0
    planned: int = 0
    failed: bool = False
    harm: bool = False

    def __str__(self) -> str:
        if self.mean is None:
            return "failed" if self.failed else "missing"
        spread = f" ±{100 * self.spread:.1f}" if self.spread and self.spread >= 5e-4 else ""
        count = f" ({self.finished}/{self.planned})" if self.finished < self.planned else ""
        return f"{'↓' * self.harm}{100 * self.mean:.1f}{spread}{count}"


@dataclass(frozen=True)
class Table:
    """Accuracy in percent, a method a row."""

    title: str
    columns: list[str]
    rows: dict[str, list[Score | None]]

    def text(self) -> list[list[str]]:
        """The header and the rows."""
        body = ([method, *(str(score or "") for score in row)] for method, row in self.rows.items())
        return [["method", *self.columns], *body]

    def legend(self) -> list[str]:
        """What the marks in this table mean."""
        scores = " ".join(str(score) for row in self.rows.values() for score in row)
        marks = [m for m in LEGEND if m in (" ".join(self.rows) if m.startswith("(") else scores)]
        return [f"{'(2/3)' if mark == '/' else mark} {LEGEND[mark]}" for mark in marks]


def grouped(
    table: pd.DataFrame, keys: Sequence[str], whole: pd.DataFrame | None = None
) -> Iterator[tuple[str, pd.DataFrame]]:
    """The groups of rows that agree on `keys`, each with a title."""
    whole = table if whole is None else whole
    for values, rows in table.groupby(list(keys), sort=False):
        words = []
        for key, value in zip(keys, values, strict=True):
            varies = whole[key].nunique() > 1
            if key == "shots":
                words += [f"{value} shots"] if value or varies else []
            elif key == "usual_batch":
                words += [f"batches of {value}"] * varies
            elif key == "split":
                words += [f"{value} split"] * (varies or value != "test")
            else:
                words.append(str(value))
        yield ", ".join(words), rows


def by_shift(results: Results, head: str, value: str = "accuracy") -> Iterator[Table]:
    """For each setting, methods against shifts, with averages over each level and over all."""
    table = results.table[results.table["head"] == head]
    if value != "accuracy":
        table = table[table[value].notna()]
    for title, rows in grouped(table, SETTING):
        columns = {str(shift): part for shift, part in rows.groupby("shift", sort=False)}
        if rows["level"].notna().any() and len(columns) > 1:
            levels = {level: rows[rows["level"] == level] for level in ("low", "high")}
            columns |= {
                f"{level} (mean)": part
                for level, part in levels.items()
                if 1 < part["shift"].nunique() < len(columns)
            }
            columns["all (mean)"] = rows
        yield _table(title, rows, columns, value)


def by_holdout(results: Results) -> Iterator[Table]:
    """For each setting's first shift, methods against holdouts and heads."""
    keys = [key for key in SETTING if key != "holdout"]
    for title, rows in grouped(results.table, keys):
        rows = rows[rows["shift"] == rows["shift"].iloc[0]]
        groups = rows.groupby(["holdout", "head"], sort=False)
        if groups.ngroups > 1:
            columns = {f"{holdout} {head}": part for (holdout, head), part in groups}
            yield _table(f"{title}, {rows['shift'].iloc[0]}", rows, columns, "accuracy")


def marked(rows: pd.DataFrame) -> str:
    """One method's label, with its privileges."""
    marks = [f"({mark})" for mark in ("oracle", "offline") if rows[mark].any()]
    return " ".join([rows["method"].iloc[0], *marks])


def _table(title: str, rows: pd.DataFrame, columns: dict[str, pd.DataFrame], value: str) -> Table:
    baseline = next(iter(rows["baseline"].dropna()), None)
    scored = [_scores(part, value, baseline) for part in columns.values()]
    methods = rows.groupby("method", sort=False)
    body = {marked(own): [column.get(str(method)) for column in scored] for method, own in methods}
    return Table(title, list(columns), body)


def _scores(rows: pd.DataFrame, value: str, baseline: str | None) -> dict[str, Score]:
    """Each method's mean. A draw counts only if all of its shifts finished."""
    index = ["method", "seed", "repeat"]
    cells = rows.set_index([*index, "shift"])[value].unstack("shift")
    draws = cells.mean(axis=1, skipna=False)
    means = {str(method): own.droplevel(0) for method, own in draws.groupby("method")}
    failed = set(rows["method"][rows["status"] == "failed"])
    scores = {}
    for method, own in means.items():
        done = own.dropna()
        gain = (own - means[baseline]).mean() if baseline in means else 0
        scores[method] = Score(
            mean=float(done.mean()) if len(done) else None,
            spread=float(done.std()) if len(done) > 1 and done.nunique() > 1 else None,
            finished=len(done),
            planned=len(own),
            failed=method in failed,
            harm=bool(gain <= -HARM),
        )
    return scores
