"""`zoo evaluate`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.cli import model_options as given
from zoo.cli.against import Against, open_against
from zoo.cli.next_command import typed
from zoo.core.terminal import printable

if TYPE_CHECKING:
    from zoo.field.evaluate import Evaluation

MOST_CLASSES = 20
MOST_CONFUSIONS = 5
FIRST_ROUND = 50
"""The labels that it suggests to begin with, at most."""


@given.takes_model
def evaluate(
    model: given.ModelFlags,
    target: given.TargetArgument,
    source: given.OptionalSource = None,
    labels: given.Labels = None,
    no_labels: given.NoLabels = False,
    against: Against = None,
    as_json: given.Json = False,
) -> None:
    """Measure a model's accuracy on a folder or, without labels, estimate it."""
    from zoo.field.evaluate import evaluate as job

    chosen = given.choose_labels(labels, no_labels)
    loaded, rival = model.open(source), open_against(model, against, source)
    found = job(loaded, target, source, labels=chosen, against=rival, **model.reading)
    advice, command = _next_step(found, model, target, source, labels, against)
    lines = [*_comparison(found), *_headline(found), *_by_class(found), "", advice]
    text = "\n".join([*lines, f"  {command}"] if command else lines)
    print(json.dumps(found.facts(), indent=2) if as_json else printable(text))


def _comparison(found: Evaluation) -> list[str]:
    if found.comparison is None or found.gain_low is None or found.gain_high is None:
        return []
    if found.gain is None:
        return [found.comparison, ""]
    ends = f"{100 * found.gain_low:+.1f} to {100 * found.gain_high:+.1f}"
    return [f"Gain: {100 * found.gain:+.1f} points (90% interval {ends}).", found.comparison, ""]


def _headline(found: Evaluation) -> list[str]:
    if found.accuracy is None:
        lines = [f"zoo cannot tell the accuracy. {found.cannot_tell}", found.explanation]
        return [*lines, found.other_mix] if found.other_mix else lines
    title = "Accuracy" if found.basis == "labels" else "Estimated accuracy"
    lines = [f"{title}: {found.accuracy:.1%} (90% interval {found.low:.0%} to {found.high:.0%})."]
    if found.against:
        lines[0] += " The other's: {accuracy:.1%} ({low:.0%} to {high:.0%}).".format(
            **found.against
        )
    lines += [found.explanation, f"Mean confidence: {found.confidence:.1%}."]
    if found.calibration_error is not None:
        lines[-1] += f" Expected calibration error: {100 * found.calibration_error:.1f} points."
    if found.unfamiliar is not None:
        lines.append(f"Images that resemble no class of the source: {found.unfamiliar:.0%}.")
    return [*lines, found.other_mix] if found.other_mix else lines


def _by_class(found: Evaluation) -> list[str]:
    if not found.balanced_accuracy:
        return []
    from zoo.engine.scoring.intervals import Interval

    known = [(name, own) for name, own in found.per_class.items() if own["labelled"]]
    worst = sorted(known, key=lambda item: item[1]["recall"])[:MOST_CLASSES]
    width = max(len(name) for name, _ in worst)
    lines = [
        "",
        f"Balanced accuracy, over {len(known):,} classes: {Interval(**found.balanced_accuracy)}.",
        "Recall, from the worst:"
        if len(known) == len(worst)
        else "Recall of the worst (--json has all):",
    ]
    lines += [
        f"  {name:{width}}  {own['recall']:6.1%}  "
        f"({own['low']:.0%} to {own['high']:.0%}, of {own['labelled']:,})"
        + (f"  the other's: {own['against']['recall']:.1%}" if own["against"] else "")
        for name, own in worst
    ]
    if found.confusions:
        lines += ["", "Commonest confusions:"]
    shown = found.confusions[:MOST_CONFUSIONS]
    return lines + [f"  {label} taken for {answer}: {count:,}" for label, answer, count in shown]


def _next_step(
    found: Evaluation,
    model: given.ModelFlags,
    target: Path,
    source: Path | None,
    labels: Path | None,
    against: str | None,
) -> tuple[str, str | None]:
    """A sentence, and the command that it speaks of."""
    from zoo.core.outputs import unused
    from zoo.engine.scoring.sampled import MARGIN

    if not (more := found.more_labels):
        return "Next: `zoo diagnose` says what has changed, and `zoo adapt` mends it.", None
    aim = "tell which is better" if against else f"give the accuracy to {100 * MARGIN:.0f} points"
    budget, out = more if labels else min(more, FIRST_ROUND), unused(labels or Path("labels.csv"))
    flags = ("--source", source, "--against", against, "--labels", labels, "--budget", budget)
    return (
        f"Next: about {more:,}{' more' if labels else ''} labels would {aim}.",
        typed(model, "label", target, *flags, "--out", out),
    )
