"""`zoo adapt`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Force, ModelOut, Onnx
from zoo.cli.model_out import Destination, Native
from zoo.core.terminal import printable, say

if TYPE_CHECKING:
    from zoo.field.adapt import Adaptation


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
    loaded = model.open(source)
    destination.check(loaded)
    found = job(
        loaded, source, target, method=method, labels=chosen, forget=forget, **model.reading
    )
    facts = {name: value for name, value in vars(found).items() if name != "model"}
    print(json.dumps(facts, indent=2) if as_json else printable(_described(found)))
    for warning in found.warnings:
        say(f"Warning: {warning}", style="yellow")
    destination.write(found.model, quiet=as_json)


def _described(found: Adaptation) -> str:
    def figures(before: str, after: str) -> str:
        (a, b), (c, d) = found.intervals[before], found.intervals[after]
        return (
            f"{getattr(found, before):.1%} before, {getattr(found, after):.1%} after "
            f"(90% intervals {a:.0%} to {b:.0%}, and {c:.0%} to {d:.0%})."
        )

    title = {
        "labels": f"Accuracy on {found.held_out:,} held-out images",
        "labels and estimate": f"Accuracy, estimated with {found.held_out:,} held-out labels",
        "estimate": "Accuracy, estimated and not measured",
    }[found.basis]
    lines = [found.explanation] if found.explanation else []
    if found.verdict == "kept":
        lines.append(f"Verdict: kept. The model is written unchanged, as {found.reason}.")
    else:
        lines.append("Verdict: adapted.")
    lines.append(f"{title}: {figures('before', 'after')}")
    if found.source_before is None:
        lines.append("What it does to source images is unknown: that needs --source.")
    else:
        lines.append(f"On held-out source images: {figures('source_before', 'source_after')}")
    lines.append(f"Mean confidence on the target: {found.confidence:.1%}.")
    return "\n".join(lines)
