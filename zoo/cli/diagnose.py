"""`zoo diagnose`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Force
from zoo.core.defaults import SHIFT_TEST
from zoo.core.outputs import Output
from zoo.core.terminal import printable, say

if TYPE_CHECKING:
    from zoo.field.diagnose import Diagnosis

MOST_LAYERS = 12
BAR_WIDTH = 30


@given.takes_model
def diagnose(
    model: given.ModelFlags,
    source: given.SourceFolder,
    target: given.TargetFolder,
    as_json: given.Json = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write a page with the map and the images."),
    ] = None,
    force: Force = False,
) -> None:
    """Find out whether the data shifted, and where in the network."""
    from zoo.field.diagnose import diagnose as job

    page = out and Output(out, "diagnose", *model.files, source, target, force=force)
    loaded = model.open(source)
    found = job(loaded, source, target, **model.reading)
    public = {name: value for name, value in vars(found).items() if not name.startswith("_")}
    print(json.dumps(public, indent=2) if as_json else printable(_described(found)))
    if page:
        from zoo.field.diagnosis_page import write_diagnosis

        with page.drafting() as draft:
            write_diagnosis(draft, public, SHIFT_TEST, found._arrays, found._shown, found._compared)
        say(f"Page: {page.path}")


def _described(found: Diagnosis) -> str:
    from zoo.engine.scoring.intervals import Interval

    verdict = f"Shifted, at a {found.level} level" if found.shifted else "Not shifted"
    lines = [f"{verdict} (p = {found.p_value:.3f}, {found.images:,} images).", found.explanation]
    if found.estimated_accuracy:
        lines.append(f"Estimated accuracy: {Interval(**found.estimated_accuracy)}.")
    if found.source_accuracy:
        lines.append(f"On held-out source images: {Interval(**found.source_accuracy)}.")
    layers = list(found.surprise.items())
    if len(layers) > MOST_LAYERS:
        layers = [layers[n * (len(layers) - 1) // (MOST_LAYERS - 1)] for n in range(MOST_LAYERS)]
    width = max((len(name) for name, _ in layers), default=0)
    lines += ["", "Surprised units, from the input on:"]
    lines += [
        f"  {name:{width}}  {share:4.0%} {'#' * round(BAR_WIDTH * share)}" for name, share in layers
    ]
    lines += ["", "Most surprising images:", *(f"  {path}" for path in found.most_surprising[:5])]
    return "\n".join([*lines, "", f"Recommended method: {found.recommended}. {found.advice}"])
