"""The page of two models on the same images, for `zoo adapt` and `zoo evaluate --against`."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from zoo.core.class_names import titles
from zoo.core.files import write
from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.intervals import Interval
from zoo.field.changed_answers import Change, ChangedAnswers
from zoo.field.class_chart import Shares, class_chart
from zoo.field.photos import Photo
from zoo.pages.charts import Chart
from zoo.pages.markup import NO_FIGURE, Sheet
from zoo.pages.rendering import render


class Figure(NamedTuple):
    """One of the large figures at the top."""

    title: str
    value: Interval | Gain | None
    basis: str
    """What it rests on, or why it is not known."""


class Recall(NamedTuple):
    """Of one class, by both models."""

    labelled: int
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class ComparisonView:
    """What the page says. It computes no accuracy of its own."""

    title: str
    subject: str
    finding: str
    certainty: str
    tone: str
    sides: tuple[str, str]
    """What the two models are called, the earlier first."""
    accuracies: Sequence[Figure]
    gain: Figure
    recalls: Mapping[str, Recall]
    """Of the classes that have labels."""
    estimated_gains: Mapping[str, float] = field(default_factory=dict)
    """Each class's change in recall, without labels."""
    answers: ChangedAnswers
    grounds: Mapping[str, str]
    """What the finding rests on, under headings."""
    warnings: Sequence[str] = ()


def write_comparison(path: Path, view: ComparisonView, advice: str, command: str) -> None:
    """`advice` introduces the `command` to run next."""
    answers = view.answers.facts()
    labels = [one.label for one in (*view.answers.examples, *view.answers.spoiled)]
    called = titles([*answers["by_class"], *view.recalls, *view.estimated_gains, *labels])

    def photos(own: Iterable[Change]) -> list[tuple[Photo, str, str, str]]:
        return [
            (Photo.of(picture), called[before], called[after], called[label])
            for picture, before, after, label in own
        ]

    counts = {called[name]: own for name, own in answers["by_class"].items()}
    recalls = {called[name]: own for name, own in view.recalls.items()}
    gains = {called[name]: own for name, own in view.estimated_gains.items()}
    moves = [[called[old], called[new], f"{count}"] for old, new, count in answers["moves"]]
    before, after = (side.capitalize() for side in view.sides)
    page = render(
        "comparison",
        view=view,
        advice=advice,
        command=shlex.split(command),
        answers=answers,
        chart=_chart(recalls, counts, answers["images"], view.sides),
        classes=_class_sheet(recalls, gains, counts, view.sides),
        moves=Sheet("The commonest changes", [[before, after, "Images"], *moves]),
        examples=photos(view.answers.examples),
        spoiled=photos(view.answers.spoiled),
    )
    write(path, page)


def _chart(
    recalls: Mapping[str, Recall], counts: Mapping[str, Any], images: int, sides: tuple[str, str]
) -> Chart:
    if recalls:
        shares = {
            f"{name} ({own.labelled:,})": Shares(own.before, own.after, own.labelled)
            for name, own in recalls.items()
        }
        note = "In brackets is the number of labelled images. With few, a recall is mostly chance."
        return class_chart("Recall of each class", shares, sides, note)
    shares = {n: Shares(own["before"] / images, own["after"] / images) for n, own in counts.items()}
    note = "With no labels to measure recall, this shows what changed, and not whether it helped."
    return class_chart("Each class's share of the answers", shares, sides, note)


def _class_sheet(
    recalls: Mapping[str, Recall],
    gains: Mapping[str, float],
    counts: Mapping[str, Any],
    sides: tuple[str, str],
) -> Sheet:
    header = ["Class", *(f"Answers, {side}" for side in sides)]
    if recalls:
        header += ["Labelled", *(f"Recall (%), {side}" for side in sides)]
    if gains:
        header.append("Estimated gain in recall (points)")
    rows = [header]
    for name in sorted({*counts, *recalls, *gains}):
        row = [name, *(str(counts.get(name, {}).get(side, 0)) for side in ("before", "after"))]
        if own := recalls.get(name):
            row += [str(own.labelled), f"{100 * own.before:.1f}", f"{100 * own.after:.1f}"]
        elif recalls:
            row += ["0", NO_FIGURE, NO_FIGURE]
        if gains:
            row.append(f"{100 * gains[name]:+.1f}" if name in gains else NO_FIGURE)
        rows.append(row)
    return Sheet("By class", rows)
