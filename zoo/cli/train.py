"""`zoo train`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli.arguments import Device, Force, ModelOut, Onnx, Plugins
from zoo.cli.model_options import ClassFrom, PixelRange, Skip, file_of
from zoo.cli.model_out import Destination
from zoo.core import defaults


def train(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder for each class, a zip file or a CSV.")
    ],
    out: ModelOut,
    backbone: Annotated[
        str,
        typer.Option(
            help="A backbone's name, {use: name, option: value}, or a MODEL such as "
            "facebook/dinov2-small."
        ),
    ] = defaults.BACKBONE,
    size: Annotated[
        int | None,
        typer.Option(metavar="PIXELS", help="By default a MODEL's own, or near the images'."),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", help="By default 4, or up to 30 for few images.")
    ] = None,
    lr: Annotated[
        float | None,
        typer.Option(
            metavar="RATE", help="AdamW's peak rate. By default 3e-3, and less for a MODEL."
        ),
    ] = None,
    flip: Annotated[bool, typer.Option("--flip", help="Mirror images at random.")] = False,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="Of the new weights and the order.")
    ] = 0,
    onnx: Onnx = False,
    device: Device = None,
    skip_unreadable: Skip = False,
    frozen: Annotated[
        bool, typer.Option("--frozen", help="Train only the head, on features computed once.")
    ] = False,
    balance: Annotated[
        bool, typer.Option("--balance", help="Make every class count alike, however rare.")
    ] = False,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own weights for a MODEL to start from."),
    ] = None,
    class_from: ClassFrom = None,
    pixel_range: PixelRange = None,
    plugins: Plugins = None,
    force: Force = False,
) -> None:
    """Train a model on a folder of classes."""
    from zoo.core.device import keep_freed_memory
    from zoo.field.train import train as job

    destination = Destination(
        out, "train", folder, file_of(backbone), weights, *(plugins or ()), force=force, onnx=onnx
    )
    keep_freed_memory()
    model = job(
        folder,
        backbone=backbone,
        size=size,
        epochs=epochs,
        lr=lr,
        flip=flip,
        seed=seed,
        device=device,
        skip_unreadable=skip_unreadable,
        frozen=frozen,
        balance=balance,
        weights=weights,
        class_from=class_from,
        pixel_range=pixel_range,
    )
    destination.write(model)
