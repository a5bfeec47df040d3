"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.core.model_code import model_code
from zoo.core.plugin_files import plugin_files


def _register_plugins(context: typer.Context, paths: list[Path] | None) -> list[Path] | None:
    """Register the files' components until the command ends, or a later argument is refused."""
    context.find_root().with_resource(plugin_files(paths or ()))
    return paths


def _supply_code(context: typer.Context, name: str | None) -> str | None:
    context.find_root().with_resource(model_code(name))
    return name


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
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        metavar="FILE.py",
        callback=_register_plugins,
        help="Run this file and add its components. Repeat it for more files.",
    ),
]
Code = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="FILE.py:NAME",
        callback=_supply_code,
        help="The function or class that makes the network of the recipe's trained backbone.",
    ),
]
Force = Annotated[
    bool,
    typer.Option(
        "--force", help="Replace a file that this command did not write, or that has changed since."
    ),
]
Onnx = Annotated[bool, typer.Option("--onnx", help="Also write an ONNX file, beside the first.")]
Html = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.html",
        help="Also write a page that compares the two models, by class and by image.",
    ),
]
ModelOut = Annotated[Path, typer.Option(metavar="PATH", help="The safetensors file to write.")]
