"""`zoo adapt`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.against import against_flags
from zoo.cli.arguments import Force, Html, ModelOut, Onnx
from zoo.cli.model_out import Destination, Native
from zoo.cli.next_command import FIRST_ROUND, typed
from zoo.core.files import is_stream
from zoo.core.outputs import unused
from zoo.core.terminal import printable, say

if TYPE_CHECKING:
    from zoo.field.adaptation import Adaptation


@given.takes_model
def adapt(
    model: given.ModelFlags,
    *,
    source: given.OptionalSource = None,
    target: given.TargetFolder,
    out: ModelOut,
    method: Annotated[
        str | None,
        typer.Option(
            help="A name, or {use: name, option: value}, which is obeyed whatever it does. "
            "By default zoo chooses, and keeps the model unless a gain shows."
        ),
    ] = None,
    labels: given.Labels = None,
    no_labels: given.NoLabels = False,
    forget: Annotated[
        bool, typer.Option("--forget", help="Let the classes go that the labels leave out.")
    ] = False,
    as_json: given.Json = False,
    html: Html = None,
    onnx: Onnx = False,
    native: Native = None,
    force: Force = False,
) -> None:
    """Adapt a model to a folder, with any labels that it has, and check that it helped."""
    from zoo.field.adapt import adapt as job

    chosen = given.choose_labels(labels, no_labels)
    destination = Destination(
        out, "adapt", *model.files, source, target, labels, force=force, onnx=onnx, native=native
    )
    page = html and destination.beside(html, "--html")
    loaded = model.open(source)
    destination.check(loaded)
    found = job(
        loaded, source, target, method=method, labels=chosen, forget=forget, **model.reading
    )
    print(json.dumps(found.facts(), indent=2) if as_json else printable(_described(found)))
    for warning in found.warnings:
        say(f"Warning: {warning}", style="yellow")
    destination.write(found.model, quiet=as_json)
    advice, command = _next_step(found, model, out, target, source, labels)
    if page:
        from zoo.field.comparison_page import write_comparison
        from zoo.field.comparison_views import of_adaptation

        with page.drafting() as draft:
            write_comparison(draft, of_adaptation(found, str(out)), advice, command)
        say(f"Page: {page.path}")
    if not (as_json or is_stream(out)):
        print(printable(f"\n{advice}\n  {command}"))


def _next_step(
    found: Adaptation,
    model: given.ModelFlags,
    out: Path,
    target: Path,
    source: Path | None,
    labels: Path | None,
) -> tuple[str, str]:
    """Label while the gain is in doubt, and else use the better model."""
    saved, original = against_flags(model, str(out)), str(model.weights or model.name)
    did_help, did_harm = (found.gain_low or 0) > 0, (found.gain_high or 0) < 0
    if did_help or did_harm or not found.more_labels:
        best = model if did_harm else saved
        advice = f"Next: classify the images with the {'original' if did_harm else 'saved'} model."
        return advice, typed(best, "predict", target, "--out", unused(Path("predictions.csv")))
    budget, table = min(found.more_labels, FIRST_ROUND), unused(labels or Path("labels.csv"))
    flags = (target, "--source", source, "--labels", labels, "--budget", budget, "--out", table)
    if found.verdict == "kept":
        return "Next: label some images, and adapt with them.", typed(model, "label", *flags)
    advice = "Next: label some images on which the two models differ, to tell which is better."
    if against_flags(saved, original) == model:
        return advice, typed(saved, "label", *flags, "--against", original)
    return advice, typed(model, "label", *flags, "--against", out)  # Only MODEL takes flags.


def _described(found: Adaptation) -> str:
    def figures(**names: str) -> str:
        """Of the accuracies with these names, each followed by its keyword."""
        known = {word: name for word, name in names.items() if name in found.intervals}
        if found.verdict == "kept":
            known = {"": names["before"]}
        values = (f"{getattr(found, name):.1%} {word}".strip() for word, name in known.items())
        ends = ("{:.0%} to {:.0%}".format(*found.intervals[name]) for name in known.values())
        return f"{', '.join(values)} (90% interval{'s' * (len(known) > 1)} {', '.join(ends)})."

    lines = [found.explanation] if found.explanation else []
    outcome = "kept. The weights are unchanged" if found.verdict == "kept" else "adapted"
    lines.append(f"Verdict: {outcome}. {found.reason[0].upper()}{found.reason[1:]}.")
    if found.cannot_tell and found.cannot_tell.rstrip(".") not in found.reason:
        lines.append(f"zoo cannot tell the accuracy. {found.cannot_tell}")
    if found.before is not None or found.after is not None:
        title = "Accuracy, estimated and not measured"
        if found.basis == "labels":
            title = f"Accuracy on {found.held_out:,} held-out images"
        lines.append(f"{title}: {figures(before='before', after='after')}")
    if found.source_before is not None:
        seen = "held-out source images"
        if not found.source_is_held_out:
            seen = "source images that may have trained it"
        lines.append(f"On {seen}: {figures(before='source_before', after='source_after')}")
    lines.append(f"Mean confidence on the target: {found.confidence:.1%}.")
    return "\n".join(lines)
