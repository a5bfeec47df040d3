"""`zoo serve`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Device, Plugins
from zoo.core import defaults


def serve(
    model: given.ModelName,
    source: given.OptionalSource = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="A method that adapts online. static only watches.")
    ] = defaults.STREAM_METHOD,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. There is no authentication."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    state: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Saved as it goes. A restart resumes from it."),
    ] = None,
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
    force: Annotated[
        bool, typer.Option("--force", help="Replace a --state that it cannot resume from.")
    ] = False,
) -> None:
    """Classify over HTTP, adapt, and raise an alarm when the images shift."""
    from zoo.core.files import writable
    from zoo.field.server.serve import require_server
    from zoo.field.server.serve import serve as job

    require_server()
    if state:
        writable(state, given.file_of(model), weights, classes, source, *(plugins or ()))
    loaded = given.open_model(
        model,
        weights,
        classes,
        source,
        class_from=class_from,
        size=size,
        crop=crop,
        mean=mean,
        std=std,
        template=template,
        weights_key=weights_key,
        pixel_range=pixel_range,
        device=device,
    )
    job(
        loaded,
        source,
        method=method,
        host=host,
        port=port,
        state=state,
        force=force,
        device=device,
        skip_unreadable=skip_unreadable,
        class_from=class_from,
    )
