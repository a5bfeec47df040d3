"""Any MODEL of the command line, as a recipe's backbone."""

from dataclasses import fields, replace
from pathlib import Path
from typing import ClassVar, Self

from torch import nn

from zoo import Backbone, Model, ModelCode, Network, Task, ZooError, load_backbone

FOLDER_WEIGHTS = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json")


class Trained(Backbone):
    """A model that is already trained, heads and all. Use it with `train: {epochs: 0}`."""

    example = "model: resnet18.a1_in1k"
    keeps_heads: ClassVar[bool] = True

    file: Path | None = None
    """A model that zoo saved, a save_pretrained folder or, with `model` or --model, weights."""
    model: str | None = None
    """A name of timm, torchvision or the hub."""
    classes: tuple[str, ...] | None = None
    """The names of all its outputs, in order, if its weights do not have them."""
    mean: tuple[float, float, float] | None = None
    """The mean of its normalisation, if that is not the architecture's."""
    std: tuple[float, float, float] | None = None
    """Likewise its deviation."""

    def __post_init__(self) -> None:
        if self.file is None and self.model and Path(self.model).expanduser().is_dir():
            self.file, self.model = Path(self.model).expanduser().absolute(), None
        if self.file and self.model is None and self.file.is_dir():
            # Runs are keyed on the content of a file but not of a folder: name the weights.
            inside = (self.file / name for name in FOLDER_WEIGHTS)
            self.file = next(filter(Path.is_file, inside), self.file)

    def for_smoke(self) -> Self:
        return replace(self, file=None, model="test_resnet", pretrained=False)

    def with_code(self, code: ModelCode) -> Backbone:
        options = {field.name: getattr(self, field.name) for field in fields(Trained)}
        kind = FromCode if self.keeps_heads else FeaturesFromCode
        options["model"] = None
        return kind(**options, code=code)

    def build(self, size: int) -> Network:
        self._own = self._load(size)
        return self._own.network

    def head(self, width: int, outputs: int) -> nn.Module:
        return self._own.backbone.head(width, outputs)

    def finish(self, model: Model) -> None:
        model.backbone = replace(self._own.backbone, precision=self.precision)
        model.head_name = model.backbone.head_name
        model.pixel_ranges = self._own.pixel_ranges

    def trained_head(self, model: Model, head: str) -> tuple[Model, str] | None:
        if not self.keeps_heads:
            return None
        if self._own.classes:
            return self._own, head
        zero_shot = self._load(model.size, model.classes[head])  # It needs to be told the classes.
        if zero_shot.classes:
            return zero_shot, "class"
        Task.note(f"{self.model or self.file} has no classifier, so '{head}' starts at random.")
        return None

    def _name_and_weights(self) -> tuple[str, Path | None]:
        if self.file is None and self.model is None:
            raise ZooError("Give a `file`, a `model`, or both. For your own code, give --model.")
        name, weights = (self.model, self.file) if self.model else (str(self.file), None)
        if (path := Path(name)).name in FOLDER_WEIGHTS and path.with_name("config.json").is_file():
            name = str(path.parent)
        return name, weights

    def _load(self, size: int, classes: list[str] | None = None) -> Model:
        name, weights = self._name_and_weights()
        return load_backbone(
            name,
            weights=weights,
            size=size,
            pretrained=self.pretrained,
            keep_heads=self.keeps_heads,
            classes=classes or (self.classes if self.pretrained else None),
            mean=self.mean,
            std=self.std,
            template=getattr(self, "template", None),
            may_run_code=isinstance(self, FromCode),
        )


class Features(Trained):
    """Any model's body under new heads: a feature extractor such as DINOv2, or a classifier."""

    example = "model: facebook/dinov2-small"
    keeps_heads = False


class ZeroShot(Trained):
    """CLIP or SigLIP, with the data's class names as its heads. Use `train: {epochs: 0}`."""

    example = "model: google/siglip-base-patch16-224"

    template: str = "This is a photo of {}."
    """The prompt, with {} for a class's name."""


class FromCode(Trained):
    """What `--model` makes of `trained`. It has no entry point, so no recipe can name it."""

    code: ModelCode

    def _name_and_weights(self) -> tuple[str, Path | None]:
        return self.model or self.code.name, self.file  # A smoke run has a `model`.


class FeaturesFromCode(FromCode):
    """And of `features`."""

    keeps_heads = False
