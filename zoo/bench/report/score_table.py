"""A table of methods' scores, as text and as bare numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from zoo.bench.report.scores import Metric, Score, percent
from zoo.bench.report.settings import ACCESS_LEGEND, Access, explain_marks, grouped
from zoo.pages.markup import Sheet

BEST_LEGEND = "bold beats every other method that sees no more, by paired 95% intervals"
HARM_LEGEND = "↓ worse than the baseline by a point or more, with a 95% interval below zero"
HARM_LEGENDS = {"↓": HARM_LEGEND, "↑": HARM_LEGEND.replace("↓", "↑").replace("below", "above")}


@dataclass(frozen=True)
class Table:
    """A method a row."""

    title: str
    columns: list[str]
    rows: dict[str, list[Score | None]]
    access: Mapping[str, Access]
    """That of each row."""
    spread_over: str
    notes: Sequence[str] = ()
    """On what the columns are."""

    def sheet(self, metric: Metric = "accuracy", head: str = "class") -> Sheet:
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
        entries = " ".join(entry for row in body for entry in row[1:])
        notes = [*self.notes, *(text for mark, text in legend.items() if mark in entries)]
        if len(set(self.access.values())) > 1:
            notes.append(ACCESS_LEGEND)
        if any(score and score.best for row in self.rows.values() for score in row):
            notes.append(BEST_LEGEND)
        notes += explain_marks(list(self.rows))
        rows = [["method", *self.columns], *grouped(body, self.access)]
        return Sheet(self.title, rows, notes, as_records([(head, self)], metric))


def as_records(tables: Sequence[tuple[str, Table]], metric: Metric) -> list[list[object]]:
    """Tables with their heads, in one: a header, and each method's bare percentages.

    After the columns of means come `low:NAME` and `high:NAME`, and those like `seed 0:NAME`.
    """
    labels, figures = [], []
    for head, table in tables:
        for method, row in table.rows.items():
            labels.append([table.title, head, metric, method, table.access[method].heading.lower()])
            figures.append(_figures(table.columns, row, metric))
    keys = dict.fromkeys(key for own in figures for key in own)
    columns = sorted(keys, key=lambda key: (key[0] != "", key[1] == "mean"))
    records: list[list[object]] = [
        ["table", "head", "metric", "method", "sees", *(kind + name for kind, name in columns)]
    ]
    for label, own in zip(labels, figures, strict=True):
        records.append([*label, *(round(own[key], 4) if key in own else "" for key in columns)])
    return records


def _figures(
    columns: Sequence[str], row: Sequence[Score | None], metric: Metric
) -> dict[tuple[str, str], float]:
    """The percentages of a row's whole scores, by their kind and column."""
    figures: dict[tuple[str, str], float] = {}
    for name, score in zip(columns, row, strict=True):
        if score and score.mean is not None and score.is_whole:
            own = {"": percent(score.mean, metric)}
            own |= zip(("low:", "high:"), score.ends(metric), strict=False)
            if len(score.seeds) > 1:
                own |= {f"{seed}:": percent(mean, metric) for seed, mean in score.seeds.items()}
            figures |= {(kind, name): figure for kind, figure in own.items()}
    return figures
