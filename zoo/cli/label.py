"""`zoo label`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Device, Force, Plugins
from zoo.core.files import is_stream
from zoo.core.terminal import printable


def label(
    model: given.ModelName,
    target: given.TargetArgument,
    budget: Annotated[int, typer.Option(metavar="N", help="How many images you will label.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table for you to fill in.")],
    source: given.OptionalSource = None,
    device: Device = None,
    skip_unreadable: given.Skip = False,
    weights: given.Weights = None,
    classes: given.Classes = None,
    size: given.Size = None,
    crop: given.Crop = None,
    mean: given.Mean = None,
    std: given.Std = None,
    class_from: given.ClassFrom = None,
    template: given.Template = None,
    weights_key: given.WeightsKey = None,
    pixel_range: given.PixelRange = None,
    plugins: Plugins = None,
    force: Force = False,
) -> None:
    """Pick the images that are most worth labelling."""
    from zoo.field.label import label as job
    from zoo.field.label import outputs

    inputs = (given.file_of(model), weights, classes, source, target, *(plugins or ()))
    outputs(out, *inputs, force=force)  # The job knows neither the model's files nor the plugins.
    loaded = given.open_model(
        model,
        weights,
        classes,
        source,
        size=size,
        crop=crop,
        mean=mean,
        std=std,
        class_from=class_from,
        template=template,
        weights_key=weights_key,
        pixel_range=pixel_range,
        device=device,
    )
    picks = job(
        loaded,
        target,
        source,
        budget=budget,
        out=out,
        device=device,
        skip_unreadable=skip_unreadable,
        class_from=class_from,
        force=force,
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
