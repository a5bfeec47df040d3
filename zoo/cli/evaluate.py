"""`zoo evaluate`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.cli import model_options as given
from zoo.cli.against import Against, against_flags, open_against
from zoo.cli.arguments import Force, Html
from zoo.cli.next_command import FIRST_ROUND, typed
from zoo.core.errors import ZooError
from zoo.core.outputs import Output, unused
from zoo.core.terminal import printable, say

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
    against: Against = None,
    as_json: given.Json = False,
    html: Html = None,
    force: Force = False,
) -> None:
    """Measure a model's accuracy on a folder or, without labels, estimate it."""
    from zoo.field.evaluate import evaluate as job

    if html and not against:
        raise ZooError("--html compares two models. Name the other with --against.")
    inputs = (*model.files, against and given.file_of(against), source, target, labels)
    page = html and Output(html, "evaluate", *inputs, force=force)
    chosen = given.choose_labels(labels, no_labels)
    loaded, rival = model.open(source), open_against(model, against, source)
    found = job(loaded, target, source, labels=chosen, against=rival, **model.reading)
    advice, command = _next_step(found, model, target, source, labels, against)
    lines = [*_comparison(found), *_headline(found), *_by_class(found), "", advice]
    text = "\n".join([*lines, f"  {command}"] if command else lines)
    print(json.dumps(found.facts(), indent=2) if as_json else printable(text))
    if page and against and command:
        from zoo.field.comparison_page import write_comparison
        from zoo.field.comparison_views import of_evaluation

        names = (str(own.weights or own.name) for own in (model, against_flags(model, against)))
        with page.drafting() as draft:
            write_comparison(draft, of_evaluation(found, *names), advice, command)
        say(f"Page: {page.path}")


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
    from zoo.engine.scoring.sampled import MARGIN

    if against and not found.more_labels:
        is_worse = (found.gain or 0) < 0
        best = against_flags(model, against) if is_worse else model
        advice = f"Next: classify the images with the {'other' if is_worse else 'model'}."
        return advice, typed(best, "predict", target, "--out", unused(Path("predictions.csv")))
    if not (more := found.more_labels):
        return "Next: `zoo diagnose` says what has changed, and `zoo adapt` mends it.", None
    aim = "tell which is better" if against else f"give the accuracy to {100 * MARGIN:.0f} points"
    budget, out = more if labels else min(more, FIRST_ROUND), unused(labels or Path("labels.csv"))
    flags = ("--source", source, "--against", against, "--labels", labels, "--budget", budget)
    return (
        f"Next: about {more:,}{' more' if labels else ''} label{'s' * (more > 1)} would {aim}.",
        typed(model, "label", target, *flags, "--out", out),
    )
