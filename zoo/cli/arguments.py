"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

RecipeName = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A YAML file, or a bundled recipe's name.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Change a dotted key: train.epochs=4."),
]
Device = Annotated[
    str | None, typer.Option(help="cuda, cuda:1, mps or cpu. By default the best present.")
]
Onnx = Annotated[bool, typer.Option("--onnx", help="Also write an ONNX file, beside the first.")]
ModelOut = Annotated[Path, typer.Option(metavar="PATH", help="The safetensors file to write.")]
