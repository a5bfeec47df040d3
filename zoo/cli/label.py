"""`zoo label`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.against import Against, open_against
from zoo.cli.arguments import Force
from zoo.cli.next_command import typed
from zoo.core.files import is_stream
from zoo.core.terminal import printable

Earlier = Annotated[
    Path | None,
    typer.Option(metavar="FILE.csv", help="A table that you filled in, for the new one to extend."),
]
Teach = Annotated[
    bool,
    typer.Option("--teach", help="Pick mostly typical images, which teach but cannot measure."),
]


@given.takes_model
def label(
    model: given.ModelFlags,
    target: given.TargetArgument,
    budget: Annotated[int, typer.Option(metavar="N", help="How many images you will label.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table for you to fill in.")],
    source: given.OptionalSource = None,
    labels: Earlier = None,
    against: Against = None,
    teach: Teach = False,
    force: Force = False,
) -> None:
    """Draw images to label, so as to measure a model, to compare two, or to adapt one."""
    from zoo.field.label import label as job
    from zoo.field.label import outputs

    files = (*model.files, against and given.file_of(against))  # The job lacks these.
    outputs(out, *files, source, target, labels, force=force)
    loaded, rival = model.open(source), open_against(model, against, source)
    shared = ("--source", source, "--labels", out)
    command = typed(model, "evaluate", target, *shared, "--against", against)
    if teach:
        command = typed(model, "adapt", "--target", target, *shared, "--out", "adapted.safetensors")
    picks = job(
        loaded,
        target,
        source,
        budget=budget,
        out=out,
        labels=labels,
        against=rival,
        teach=teach,
        force=force,
        command=command,
        **model.reading,
    )
    if is_stream(out):
        return
    how = "at random, of those on which the models differ" if against else "at random"
    lines = [
        f"Picked {len(picks):,} images {'to teach from' if teach else how}.",
        f"Table: {out}",
        f"Page:  {out.with_suffix('.html')}",
        "Label them on the page, or fill in the column `class`. Then:",
        f"  {command}",
    ]
    print(printable("\n".join(lines)))
