"""What the commands that take a MODEL share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zoo.errors import ZooError
from zoo.terminal import say

if TYPE_CHECKING:
    from zoo.contracts.model import Model


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="For a model from elsewhere")


ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A file that zoo saved, a timm or hub name, or a timm architecture with --weights.",
    ),
]
SourceFolder = Annotated[
    Path, typer.Option(metavar="DIR", help="The images that the model was trained on.")
]
TargetFolder = Annotated[Path, typer.Option(metavar="DIR", help="The images that it meets now.")]
Skip = Annotated[
    bool,
    typer.Option(
        "--skip-unreadable", help="Leave out unreadable images, and a table's rows with no class."
    ),
]
ClassFrom = Annotated[
    str | None,
    typer.Option(
        metavar="WHERE",
        help="If zoo cannot tell where the classes are: a table's column, or the outer or inner "
        "folders.",
    ),
]
Weights = Annotated[Path | None, _option("FILE", "Your state dict, checkpoint or safetensors.")]
Classes = Annotated[
    Path | None,
    _option("FILE", "The outputs' names, one a line. By default the source's folders, sorted."),
]
Size = Annotated[int | None, _option("PIXELS", "The side of its input.")]
Crop = Annotated[float | None, _option("SHARE", "Its centre crop, such as 0.875.")]
Mean = Annotated[tuple[float, float, float] | None, _option("R G B", "Of its normalisation.")]
Std = Annotated[tuple[float, float, float] | None, _option("R G B", "Of its normalisation.")]
Template = Annotated[
    str | None, _option("TEXT", "A zero-shot model's prompt. By default 'a photo of a {}.'")
]
WeightsKey = Annotated[
    str | None, _option("KEY", "Which of a checkpoint's sets of weights, such as state_dict_ema.")
]


def file_of(name: str) -> str:
    """The file that a MODEL reads, if any: `net.py` for `net.py:build`."""
    file, _, _ = name.rpartition(":")
    return file if file.endswith(".py") else name


def open_model(
    name: str,
    weights: Path | None,
    classes: Path | None,
    source: Path | None,
    *,
    class_from: str | None = None,
    template: str | None = None,
    weights_key: str | None = None,
    **preprocessing: Any,
) -> Model:
    """Load a model, and say what was assumed of it."""
    from zoo.data.decode import has_labels
    from zoo.data.folders import list_images
    from zoo.device import keep_freed_memory
    from zoo.weights.load import load

    keep_freed_memory()
    names = None
    if classes:
        try:
            lines = classes.expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise ZooError(f"Cannot read {classes} as UTF-8 text: {error}") from error
        names = [line.strip() for line in lines if line.strip()]
    elif weights and source and has_labels(found := list_images(source)[1]):
        names = list(found.classes["class"])
    model = load(name, weights=weights, classes=names, **preprocessing)
    if weights:
        mean, std = (
            " ".join(f"{v:g}" for v in t.flatten().tolist()) for t in (model.mean, model.std)
        )
        say(
            f"Taking these weights to expect --size {model.size} --mean {mean} --std {std}"
            + (f" --crop {model.crop}" if model.crop else ", with no --crop")
        )
    return model
