"""A table of methods' scores, as accuracy or as error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from zoo.bench.report.settings import explain_marks
from zoo.core.csv_text import csv_line
from zoo.pages.markup import Bold, Sheet

Metric = Literal["accuracy", "error"]

BEST_LEGEND = "bold is the best mean"
HARM_LEGEND = "↓ worse than the baseline by a point or more, with a 95% interval below zero"
HARM_LEGENDS = {"↓": HARM_LEGEND, "↑": HARM_LEGEND.replace("↓", "↑").replace("below", "above")}


@dataclass(frozen=True)
class Score:
    """One entry of a table."""

    mean: float | None
    spread: float | None = None
    finished: int = 0
    planned: int = 0
    failed: bool = False
    harm: bool = False
    best: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether all that it averages has finished."""
        return self.mean is not None and self.finished == self.planned

    def percent(self, metric: Metric) -> float:
        """Of a score that has a mean."""
        assert self.mean is not None
        return 100 * (self.mean if metric == "accuracy" else 1 - self.mean)

    def __str__(self) -> str:
        return self.text("accuracy")

    def text(self, metric: Metric) -> str:
        """With its marks."""
        if self.mean is None:
            return "failed" if self.failed else "missing"
        arrow = ("↓" if metric == "accuracy" else "↑") if self.harm else ""
        spread = f" ±{100 * self.spread:.1f}" if self.spread and self.spread >= 5e-4 else ""
        count = f" ({self.finished}/{self.planned})" if self.finished < self.planned else ""
        text = f"{arrow}{self.percent(metric):.1f}{spread}{count}"
        return Bold(text) if self.best else text


@dataclass(frozen=True)
class Table:
    """A method a row."""

    title: str
    columns: list[str]
    rows: dict[str, list[Score | None]]
    spread_over: str
    notes: Sequence[str] = ()
    """On what the columns are."""

    def sheet(self, metric: Metric = "accuracy") -> Sheet:
        """As text, with what its marks mean."""
        body = [
            [method, *(score.text(metric) if score else "" for score in row)]
            for method, row in self.rows.items()
        ]
        legend = {
            "±": f"± standard deviation over {self.spread_over}",
            **HARM_LEGENDS,
            "/": "(2/3) how many of its draws finished",
        }
        scores = " ".join(entry for row in body for entry in row[1:])
        notes = [*self.notes, *(text for mark, text in legend.items() if mark in scores)]
        if any(score and score.best for row in self.rows.values() for score in row):
            notes.append(BEST_LEGEND)
        notes += explain_marks(list(self.rows))
        return Sheet(self.title, [["method", *self.columns], *body], notes)


def as_csv(tables: Sequence[tuple[str, Table]], metric: Metric) -> bytes:
    """Tables with their heads, in one: a row for each method, and its bare percentages."""
    names = dict.fromkeys(name for _, table in tables for name in table.columns)
    columns = sorted(names, key=lambda name: name == "mean")
    lines = [csv_line(["table", "head", "metric", "method", *columns])]
    for head, table in tables:
        for method, row in table.rows.items():
            scores = dict(zip(table.columns, row, strict=True))
            entries = (scores.get(name) for name in columns)
            numbers = [
                round(score.percent(metric), 2) if score and score.is_whole else ""
                for score in entries
            ]
            lines.append(csv_line([table.title, head, metric, method, *numbers]))
    return b"".join(lines)
