"""What the commands that take a MODEL share."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zoo.core.errors import ZooError

if TYPE_CHECKING:
    from zoo.core.contracts.model import Model


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="For a model from elsewhere")


ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A file that zoo saved, a timm or hub name, a save_pretrained folder, "
        "torchvision/NAME or net.py:build.",
    ),
]
SourceFolder = Annotated[
    Path, typer.Option(metavar="DIR", help="The images that the model was trained on.")
]
OptionalSource = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The images that the model was trained on, if you have them."),
]
TargetArgument = Annotated[
    Path, typer.Argument(metavar="TARGET", help="The images that it meets now.")
]
Labels = Annotated[
    Path | None,
    typer.Option(metavar="FILE.csv", help="Labels for some of the target, as from `zoo label`."),
]
NoLabels = Annotated[
    bool, typer.Option("--no-labels", help="The target's subfolders are not classes.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the finding as JSON.")]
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
    _option(
        "FILE",
        "Class names, one a line: of all its outputs, of some to keep, or for a zero-shot model.",
    ),
]
Size = Annotated[str | None, _option("PIXELS", "The side of its input, or HEIGHTxWIDTH.")]
Crop = Annotated[float | None, _option("SHARE", "Its centre crop, such as 0.875.")]
Mean = Annotated[tuple[float, float, float] | None, _option("R G B", "Of its normalisation.")]
Std = Annotated[tuple[float, float, float] | None, _option("R G B", "Of its normalisation.")]
Template = Annotated[
    str | None, _option("TEXT", "A zero-shot model's prompt. By default 'This is a photo of {}.'")
]
PixelRange = Annotated[
    tuple[float, float] | None,
    typer.Option(
        metavar="BLACK WHITE",
        help="The range of 16-bit, 32-bit and float images. By default the training images'.",
    ),
]
WeightsKey = Annotated[
    str | None, _option("KEY", "Which of a checkpoint's sets of weights, such as state_dict_ema.")
]


def file_of(name: str) -> str:
    """The file that a MODEL reads, if any: `net.py` for `net.py:build`."""
    file, _, _ = name.rpartition(":")
    return file if file.endswith(".py") else name


def choose_labels(file: Path | None, no_labels: bool) -> bool | Path:
    """The argument `labels` of a job."""
    if file and no_labels:
        raise ZooError("Give --labels or --no-labels, not both.")
    return file or not no_labels


def open_model(
    name: str,
    weights: Path | None,
    classes: Path | None,
    source: Path | None,
    *,
    device: str | None = None,
    class_from: str | None = None,
    template: str | None = None,
    weights_key: str | None = None,
    size: str | int | None = None,
    **preprocessing: Any,
) -> Model:
    """Load a model. If its outputs have no names, `--classes` or a labelled source names them."""
    from zoo.core.device import keep_freed_memory
    from zoo.models.classes.list_file import read_class_list
    from zoo.models.classes.names import apply_classes, is_unnamed
    from zoo.models.load import load_whole

    keep_freed_memory()
    names = read_class_list(classes) if classes else None
    model = load_whole(
        name,
        weights=weights,
        classes=names,
        size=_parse_size(size),
        template=template,
        weights_key=weights_key,
        **preprocessing,
    )
    if source and is_unnamed(model) and len(names or ()) != len(model.classes["class"]):
        model = _named_by_source(model, source, class_from, device, is_required=bool(weights))
    if names is not None:
        apply_classes(model, names)
    return model.requires_grad_(False)


def _named_by_source(
    model: Model, source: Path, class_from: str | None, device: str | None, *, is_required: bool
) -> Model:
    from zoo.data.decode import has_labels
    from zoo.data.folders import list_images
    from zoo.field.source import match_source
    from zoo.models.classes.names import is_unnamed

    _, listed = list_images(source, class_from=class_from, skip_unreadable=True)
    model, names = match_source(model, listed, source, device)
    if is_required and has_labels(listed) and is_unnamed(model):
        raise ZooError(
            f"The model has {len(model.classes['class'])} outputs, but {len(names)} classes "
            f"are in {source}. List them all in the outputs' order, with --classes."
        )
    return model


def _parse_size(size: str | int | None) -> int | tuple[int, int] | None:
    if size is None:
        return None
    if not (found := re.fullmatch(r"(-?\d+)(?:[x,](\d+))?", str(size).strip().lower())):
        raise ZooError(
            f"--size is a number of pixels, or a height and a width as in 32x64: not '{size}'."
        )
    return (int(found[1]), int(found[2])) if found[2] else int(found[1])
