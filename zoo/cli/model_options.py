"""What the commands that take a MODEL share."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

from zoo.cli.arguments import Device, Plugins
from zoo.core.errors import ZooError

if TYPE_CHECKING:
    from zoo.core.contracts.model import Model


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="For a model from elsewhere")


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
Channels = Annotated[tuple[float, float, float] | None, _option("R G B", "Of its normalisation.")]
PixelRange = Annotated[
    tuple[float, float] | None,
    typer.Option(
        metavar="BLACK WHITE",
        help="The range of 16-bit, 32-bit and float images. By default the training images'.",
    ),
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


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """MODEL, and the flags that say how to open it and how to read images for it."""

    name: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A file that zoo saved, a timm or hub name, a save_pretrained folder, "
            "torchvision/NAME or net.py:build.",
        ),
    ]
    device: Device = None
    skip_unreadable: Skip = False
    weights: Annotated[
        Path | None, _option("FILE", "Your state dict, checkpoint or safetensors.")
    ] = None
    classes: Annotated[
        Path | None,
        _option(
            "FILE",
            "Class names, one a line: of all its outputs, of some to keep, or for a zero-shot "
            "model.",
        ),
    ] = None
    size: Annotated[str | None, _option("PIXELS", "The side of its input, or HEIGHTxWIDTH.")] = None
    crop: Annotated[float | None, _option("SHARE", "Its centre crop, such as 0.875.")] = None
    mean: Channels = None
    std: Channels = None
    class_from: ClassFrom = None
    template: Annotated[
        str | None,
        _option("TEXT", "A zero-shot model's prompt. By default 'This is a photo of {}.'"),
    ] = None
    weights_key: Annotated[
        str | None,
        _option("KEY", "Which of a checkpoint's sets of weights, such as state_dict_ema."),
    ] = None
    pixel_range: PixelRange = None
    plugins: Plugins = None

    @property
    def files(self) -> tuple[str | Path | None, ...]:
        """Those that it reads, which no output may replace."""
        return file_of(self.name), self.weights, self.classes, *(self.plugins or ())

    @property
    def reading(self) -> dict[str, Any]:
        """The arguments that every job takes."""
        return {name: getattr(self, name) for name in ("device", "skip_unreadable", "class_from")}

    def open(self, source: Path | None) -> Model:
        """Load the model. `--classes` or a labelled source names outputs that have no names."""
        from zoo.core.device import keep_freed_memory
        from zoo.models.classes.list_file import read_class_list
        from zoo.models.classes.names import is_unnamed
        from zoo.models.load import load

        keep_freed_memory()
        names = read_class_list(self.classes) if self.classes else None

        def name_outputs(model: Model) -> Model:
            if source and is_unnamed(model) and len(names or ()) != len(model.classes["class"]):
                return self._named_by_source(model, source)
            return model

        return load(
            self.name,
            weights=self.weights,
            classes=names,
            size=_parse_size(self.size),
            crop=self.crop,
            mean=self.mean,
            std=self.std,
            template=self.template,
            weights_key=self.weights_key,
            pixel_range=self.pixel_range,
            name_outputs=name_outputs,
        )

    def _named_by_source(self, model: Model, source: Path) -> Model:
        from zoo.data.decode import has_labels
        from zoo.data.folders import list_images
        from zoo.field.source import match_source
        from zoo.models.classes.names import is_unnamed

        _, listed = list_images(source, class_from=self.class_from, skip_unreadable=True)
        model, names = match_source(model, listed, source, self.device)
        if self.weights and has_labels(listed) and is_unnamed(model):
            raise ZooError(
                f"The model has {len(model.classes['class'])} outputs, but {len(names)} classes "
                f"are in {source}. List them all in the outputs' order, with --classes."
            )
        return model


def takes_model(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the command's first parameter, a `ModelFlags`, as its separate fields."""
    flags = get_type_hints(ModelFlags, include_extras=True)
    name, *options = (
        one.replace(annotation=flags[one.name])
        for one in inspect.signature(ModelFlags).parameters.values()
    )
    _, *own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (name, *own, *options)]

    @wraps(command)
    def gathering(**given: Any) -> None:
        command(ModelFlags(**{flag: given.pop(flag) for flag in flags}), **given)

    vars(gathering)["__signature__"] = inspect.Signature(parameters)
    gathering.__annotations__ = {one.name: one.annotation for one in parameters}
    return gathering


def _parse_size(size: str | None) -> int | tuple[int, int] | None:
    if size is None:
        return None
    if not (found := re.fullmatch(r"(-?\d+)(?:[x,](\d+))?", size.strip().lower())):
        raise ZooError(
            f"--size is a number of pixels, or a height and a width as in 32x64: not '{size}'."
        )
    return (int(found[1]), int(found[2])) if found[2] else int(found[1])
