"""`zoo adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Device, ModelOut, Onnx, Plugins
from zoo.cli.model_out import Destination, Native
from zoo.terminal import printable, say


def adapt(
    model: given.ModelName,
    *,
    source: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The images that the model was trained on, if you have them."
        ),
    ] = None,
    target: given.TargetFolder,
    out: ModelOut,
    method: Annotated[str, typer.Option(help="A name, or {use: name, option: value}.")] = "auto",
    no_labels: Annotated[
        bool, typer.Option("--no-labels", help="The target's subfolders are not classes.")
    ] = False,
    onnx: Onnx = False,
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
    native: Native = None,
    plugins: Plugins = None,
) -> None:
    """Adapt a model to a folder, with its labels if it has any."""
    from zoo.jobs.adapt import adapt as job

    destination = Destination(
        out, given.file_of(model), weights, classes, source, target, onnx=onnx, native=native
    )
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
    )
    destination.check(loaded)
    found = job(
        loaded,
        source,
        target,
        method=method,
        labels=not no_labels,
        device=device,
        skip_unreadable=skip_unreadable,
        class_from=class_from,
    )
    if found.explanation:
        print(printable(found.explanation))
    if found.before is None or found.after is None:
        print("Accuracy was not measured: that needs two labelled images of some class.")
    else:
        print(
            f"Accuracy on {found.held_out:,} held-out images: "
            f"{found.before:.1%} before, {found.after:.1%} after."
        )
        if found.after < found.before:
            say("Warning: adapting did harm on these images. Keep the original.", style="yellow")
    destination.write(found.model)
