"""`zoo evaluate`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from zoo.cli import model_options as given
from zoo.core.terminal import printable

if TYPE_CHECKING:
    from zoo.field.evaluate import Evaluation

MOST_CLASSES = 20
MOST_CONFUSIONS = 5


@given.takes_model
def evaluate(
    model: given.ModelFlags,
    target: given.TargetArgument,
    source: given.OptionalSource = None,
    labels: given.Labels = None,
    no_labels: given.NoLabels = False,
    as_json: given.Json = False,
) -> None:
    """Measure a model's accuracy on a folder or, without labels, estimate it."""
    from zoo.field.evaluate import evaluate as job

    chosen = given.choose_labels(labels, no_labels)
    loaded = model.open(source)
    found = job(loaded, target, source, labels=chosen, **model.reading)
    text = "\n".join([*_headline(found), *_by_class(found), "", _next_step(found, source is None)])
    print(json.dumps(vars(found), indent=2) if as_json else printable(text))


def _headline(found: Evaluation) -> list[str]:
    title = "Accuracy" if found.basis == "labels" else "Estimated accuracy"
    lines = [f"{title}: {found.accuracy:.1%} (90% interval {found.low:.0%} to {found.high:.0%})."]
    if found.cannot_tell:
        lines.insert(0, f"zoo cannot tell. {found.cannot_tell}")
    lines += [found.explanation, f"Mean confidence: {found.confidence:.1%}."]
    if found.calibration_error is not None:
        lines[-1] += f" Expected calibration error: {100 * found.calibration_error:.1f} points."
    if found.unfamiliar is not None:
        lines.append(f"Images that resemble no class of the source: {found.unfamiliar:.0%}.")
    return lines


def _by_class(found: Evaluation) -> list[str]:
    if not found.balanced_accuracy:
        return []
    from zoo.engine.scoring.intervals import Interval

    worst = sorted(found.recall.items(), key=lambda item: item[1]["value"])[:MOST_CLASSES]
    width = max(len(name) for name, _ in worst)
    classes = len(found.recall)
    lines = [
        "",
        f"Balanced accuracy, over {classes:,} classes: {Interval(**found.balanced_accuracy)}.",
    ]
    lines += [
        "Recall, from the worst:"
        if classes == len(worst)
        else "Recall of the worst (--json has all):"
    ]
    lines += [
        f"  {name:{width}}  {own['value']:6.1%}  "
        f"({own['low']:.0%} to {own['high']:.0%}, of {own['images']:,})"
        for name, own in worst
    ]
    if found.confusions:
        lines += ["", "Commonest confusions:"]
    shown = found.confusions[:MOST_CONFUSIONS]
    return lines + [f"  {label} taken for {answer}: {count:,}" for label, answer, count in shown]


def _next_step(found: Evaluation, lacks_source: bool) -> str:
    if found.basis == "labels":
        return "Next: `zoo diagnose` says what differs from the source, and `zoo adapt` mends it."
    sharper = "--source, or labels" if lacks_source else "labels"
    return f"Next: {sharper} from `zoo label` would narrow this. `zoo diagnose` says what changed."
