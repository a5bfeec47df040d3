"""Which cells may be pooled and ranked together, and how a method's row is marked."""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum

import pandas as pd

from zoo.bench.report.results import PLACE, by_shots_used
from zoo.pages.markup import Heading

SETTING = ["data", "protocol", "backbone", "shots", "usual_batch", "split", "setting"]
"""Cells that differ in any of these are never pooled."""

STREAM = ["holdout", "shift"]
"""Within a setting, seed and repeat, cells that agree on these met the same images in order."""

MARKS = {
    "(source-tuned)": "options selected on the source's validation images",
    "(target-tuned)": "options selected on labelled validation images of the target",
    "(test sweep)": "one of several options, all scored on the test images",
    "(validation sweep)": "one of several options, all scored on the validation images",
    "(oracle)": "rests on labels of the target's validation or test images, so is not ranked",
    "(offline)": "sees the whole target before it predicts",
}


class Access(IntEnum):
    """What a method may see besides the model and the unlabelled stream."""

    NO_SOURCE = 0
    SOURCE_IMAGES = 1
    LABELS = 2

    @property
    def heading(self) -> str:
        """Of its group of rows."""
        return self.name.replace("_", " ").capitalize()


ACCESS_LEGEND = "methods are grouped by what they may see besides the unlabelled stream"


def access_of(rows: pd.DataFrame) -> dict[str, Access]:
    """That of each method. An oracle has seen labels."""
    by_method = rows.groupby("method", sort=False)[["reads_source", "labelled", "oracle"]].any()
    return {
        str(method): Access.LABELS if labelled or oracle else Access(int(source))
        for method, source, labelled, oracle in by_method.itertuples()
    }


def grouped(rows: Sequence[list[str]], access: Mapping[str, Access]) -> list[list[str]]:
    """A table's rows under a heading for each kind of access, if their labels have several."""
    kinds = sorted({access[row[0]] for row in rows})
    lines = []
    for kind in kinds:
        lines += [[Heading(kind.heading), *[""] * (len(rows[0]) - 1)]] if len(kinds) > 1 else []
        lines += [row for row in rows if access[row[0]] == kind]
    return lines


def like_with_like(table: pd.DataFrame) -> pd.DataFrame:
    """The rows, arranged so that no setting mixes methods that had labels with the others.

    Those without go under 0 shots. The baseline also stays beside the labelled ones,
    as the reference for their gains.
    """
    unlabelled = by_shots_used(table[~table["labelled"]]).drop_duplicates(PLACE)
    has_labelled = table.groupby(SETTING)["labelled"].transform("any")
    beside = table["labelled"] | (has_labelled & (table["method"] == table["baseline"]))
    return pd.concat([unlabelled, table[beside]], ignore_index=True)


def contenders(rows: pd.DataFrame) -> set[str]:
    """The methods of one setting that may be ranked against each other."""
    unranked = rows["oracle"] | ((rows["shots"] > 0) & ~rows["labelled"])
    return set(rows["method"]) - set(rows["method"][unranked])


def baseline_of(rows: pd.DataFrame) -> str:
    """The label of the setting's baseline, or an empty one."""
    return next(iter(rows["baseline"].dropna()), "")


def without(*keys: str) -> list[str]:
    """`SETTING`, but for these keys."""
    return [key for key in SETTING if key not in keys]


def per_holdout(keys: Sequence[str]) -> list[str]:
    """The keys, changed so that each of a protocol's holdouts is a group of its own."""
    return ["holdout" if key == "protocol" else key for key in keys]


def group_rows(table: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The groups of rows that agree on `keys`, each with a title."""
    varies = {key: table[key].nunique() > 1 for key in keys}
    for values, rows in table.groupby(list(keys), sort=False):
        words = (_words(key, value, varies[key]) for key, value in zip(keys, values, strict=True))
        yield ", ".join(filter(None, words)), rows


def _words(key: str, value: object, varies: bool) -> str:
    """How a title puts a value. A usual one goes unsaid, unless other groups differ."""
    if key == "shots":
        if value:
            return "1 shot" if value == 1 else f"{value} shots"
        return "no labels" if varies else ""
    if key == "usual_batch":
        return f"batches of {value}" if varies else ""
    if key == "split":
        return f"{value} split" if varies or value != "test" else ""
    if key == "shift_use":
        return str(value) if varies else ""
    if key == "setting":
        return str(value) if varies or value != "reset" else ""
    return str(value)


def row_label(rows: pd.DataFrame) -> str:
    """One method's label, with the rule that selected its options and its privileges."""
    marks = [rule for rule in rows["selection"].unique() if rule != "none"]
    marks += [mark for mark in ("oracle", "offline") if rows[mark].any()]
    return " ".join([rows["method"].iloc[0], *(f"({mark})" for mark in marks)])


def explain_marks(labels: Sequence[str]) -> list[str]:
    """A line for each mark that these labels carry."""
    return [f"{mark} {text}" for mark, text in MARKS.items() if any(mark in one for one in labels)]
