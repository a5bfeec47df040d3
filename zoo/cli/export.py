"""`zoo export`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli.arguments import Code, Device, Force, ModelOut, Onnx, Plugins
from zoo.cli.model_out import Destination, Native


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder of `zoo run`.")],
    out: ModelOut,
    where: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[COLUMN=VALUE]...",
            help="As in results.csv: method=auto shift=fog. With no method, the source model.",
        ),
    ] = None,
    onnx: Onnx = False,
    device: Device = None,
    native: Native = None,
    plugins: Plugins = None,
    code: Code = None,
    force: Force = False,
) -> None:
    """Save a run's trained model, or one that a method adapted."""
    from zoo.bench.from_run import from_run

    destination = Destination(
        out, "export", run, *(plugins or ()), force=force, onnx=onnx, native=native
    )
    pairs = (pair.partition("=") for pair in where or ())
    model = from_run(run, {key.lower(): value for key, _, value in pairs}, device=device)
    destination.check(model)
    destination.write(model)
