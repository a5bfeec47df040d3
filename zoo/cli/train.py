"""`zoo train`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli.arguments import Device, ModelOut, Onnx
from zoo.cli.model_options import Skip
from zoo.cli.model_out import Destination


def train(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder for each class, a zip file or a CSV.")
    ],
    out: ModelOut,
    backbone: Annotated[
        str, typer.Option(help="A name, or {use: name, option: value}.")
    ] = "resnet18",
    size: Annotated[
        int | None, typer.Option(help="In pixels. By default near the images' own, up to 224.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="By default 4, or up to 30 for few images.")
    ] = None,
    lr: Annotated[float, typer.Option(help="AdamW's peak rate.")] = 3e-3,
    flip: Annotated[bool, typer.Option("--flip", help="Mirror images at random.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Of the new weights and the order.")] = 0,
    onnx: Onnx = False,
    device: Device = None,
    skip_unreadable: Skip = False,
) -> None:
    """Train a model on a folder of classes."""
    from zoo.device import keep_freed_memory
    from zoo.jobs.train import train as job

    destination = Destination(out, folder, onnx=onnx)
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
    )
    destination.write(model)
