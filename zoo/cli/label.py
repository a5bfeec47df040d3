"""`zoo label`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Force
from zoo.cli.next_command import typed
from zoo.core.files import is_stream
from zoo.core.terminal import printable


@given.takes_model
def label(
    model: given.ModelFlags,
    target: given.TargetArgument,
    budget: Annotated[int, typer.Option(metavar="N", help="How many images you will label.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table for you to fill in.")],
    source: given.OptionalSource = None,
    force: Force = False,
) -> None:
    """Pick the images that are most worth labelling."""
    from zoo.field.label import label as job
    from zoo.field.label import outputs

    outputs(out, *model.files, source, target, force=force)  # The job lacks the model's files.
    loaded = model.open(source)
    command = typed(model, "evaluate", target, "--source", source, "--labels", out)
    picks = job(
        loaded,
        target,
        source,
        budget=budget,
        out=out,
        force=force,
        command=command,
        **model.reading,
    )
    if is_stream(out):
        return
    checks = list(picks.values()).count("check")
    lines = [
        f"Picked {budget - checks:,} images to teach from, and {checks:,} at random to check on.",
        f"Table:         {out}",
        f"Contact sheet: {out.with_suffix('.html')}",
        "Fill in the column `class`, then give the table to `zoo adapt` as --labels.",
    ]
    print(printable("\n".join(lines)))
