"""`zoo diagnose`."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Force
from zoo.cli.next_command import typed
from zoo.core.outputs import Output
from zoo.core.terminal import printable, say

if TYPE_CHECKING:
    from zoo.field.diagnose import Diagnosis

SHOWN_PATHS = 5
MOST_LAYERS = 12
LONGEST_NAME = 30
BAR_WIDTH = 30


@given.takes_model
def diagnose(
    model: given.ModelFlags,
    *,
    source: given.OptionalSource = None,
    target: given.TargetFolder,
    as_json: given.Json = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write a page that shows the images."),
    ] = None,
    force: Force = False,
) -> None:
    """Say what has changed in the images, and what to do next."""
    from zoo.field.diagnose import diagnose as job

    page = out and Output(out, "diagnose", *model.files, source, target, force=force)
    found = job(model.open(source), source, target, spell=partial(typed, model), **model.reading)
    print(json.dumps(found.facts(), indent=2) if as_json else printable(_described(found)))
    if page:
        from zoo.field.diagnosis_page import write_diagnosis

        with page.drafting() as draft:
            write_diagnosis(draft, found)
        say(f"Page: {page.path}")


def _described(found: Diagnosis) -> str:
    lines = [found.explanation, found.certainty, "", *_accuracies(found)]
    if found.surprise_reading:
        lines += ["", found.surprise_reading, *_bars(list(found.surprise.items()))]
    if found.finding in ("appearance", "unfamiliar"):
        paths = found.most_surprising[:SHOWN_PATHS]
        lines += ["", "Most surprising images:", *(f"  {path}" for path in paths)]
    return "\n".join([*lines, "", f"Next: {found.advice}", f"  {found.command}"])


def _accuracies(found: Diagnosis) -> list[str]:
    share = "{value:.1%} (90% interval {low:.0%} to {high:.0%})."
    if found.estimated_accuracy:
        lines = ["Estimated accuracy: " + share.format(**found.estimated_accuracy)]
    else:
        lines = [f"zoo cannot tell the accuracy. {found.cannot_tell or ''}".strip()]
    if found.source_accuracy:
        lines.append("Before, on held-out images: " + share.format(**found.source_accuracy))
    if found.loss:
        points = {name: 100 * own for name, own in found.loss.items()}
        lines.append(
            "Estimated loss: {value:.0f} points ({low:.0f} to {high:.0f}).".format(**points)
        )
    return lines


def _ending(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else "..." + name[3 - LONGEST_NAME :]


def _bars(layers: list[tuple[str, float]]) -> list[str]:
    if len(layers) > MOST_LAYERS:
        layers = [layers[n * (len(layers) - 1) // (MOST_LAYERS - 1)] for n in range(MOST_LAYERS)]
    layers = [(_ending(name), share) for name, share in layers]
    width = max(len(name) for name, _ in layers)
    return [
        f"  {name:{width}}  {share:4.0%} {'#' * round(BAR_WIDTH * share)}" for name, share in layers
    ]
