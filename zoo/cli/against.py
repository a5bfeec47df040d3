"""`--against`, the second model of `zoo evaluate` and `zoo label`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.cli.model_options import ModelFlags, file_of

if TYPE_CHECKING:
    from zoo.core.contracts.model import Model

Against = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL",
        help="Compare with another model: a file that zoo saved, a name, or other weights for "
        "MODEL.",
    ),
]


def open_against(model: ModelFlags, name: str | None, source: Path | None) -> Model | None:
    """The second model, if there is one."""
    return None if name is None else against_flags(model, name).open(source)


def against_flags(model: ModelFlags, name: str) -> ModelFlags:
    """A file that is no whole model stands in for MODEL's `--weights`, under MODEL's flags."""
    from zoo.models.file import is_model_file, needs_module

    path, is_built = Path(name).expanduser(), model.weights or file_of(model.name) != model.name
    if is_built and path.is_file() and (not is_model_file(path) or needs_module(path)):
        return replace(model, weights=path)
    return ModelFlags(
        name=name, pixel_range=model.pixel_range, plugins=model.plugins, **model.reading
    )
