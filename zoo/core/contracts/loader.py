"""A loader opens one kind of MODEL: those of one library, say."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from zoo.core.contracts.component import Component

if TYPE_CHECKING:
    from torch import Tensor, nn

    from zoo.core.contracts.model import Model


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """What a user asked for."""

    name: str
    pretrained: bool = True
    """Whether its published weights are wanted. If not, download none."""
    shape: tuple[int, int] | None = None
    """The images' height and width, if they are not to be the model's own."""
    checkpoint_keys: Sequence[str] = ()
    """The names in the user's checkpoint, whose weights zoo then loads into the module."""
    checkpoint_file: Path | None = None
    """That checkpoint, which may be a download of the published weights."""
    classes: Sequence[str] | None = None
    """The names that a zero-shot model is to tell apart. Other loaders leave them to zoo."""
    template: str | None = None
    """A zero-shot model's prompt, with `{}` for a class's name."""


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    """A whole network, as its library has it. zoo splits off the classifier and finds the stages.

    Preprocessing that is None is unknown: zoo then says what it assumes.
    """

    module: nn.Module
    """From normalised images to logits or probabilities, alone or in a tuple, dict or object."""
    architecture: dict[str, Any] | None = None
    """JSON for `Loader.build`, kept in saved files. Without it they open only as `--weights`."""
    weights: Path | None = None
    """A file of its published weights for zoo to load, if the module does not have them yet."""
    arguments: Mapping[str, bool | int | float | str] = field(default_factory=dict)
    """Keyword arguments of its `forward`."""
    has_classifier: bool = True
    """False for a feature extractor, even if the module ends in an untrained linear layer."""
    classes: Sequence[str] | None = None
    """The outputs' names."""
    aliases: Mapping[str, str | int] = field(default_factory=dict)
    """Other names under which folders may hold a class, each with that class's name or output."""
    is_zero_shot: bool = False
    """Whether its classifier is made from the request's classes."""

    shape: tuple[int, int] | None = None
    """The height and width that it was published for."""
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    crop: float | None = None
    crop_mode: str = "fit"
    interpolation: str = "bicubic"
    """These three are as `Model` has them."""
    is_bgr: bool = False
    """Whether it takes the channels in reverse. `mean` and `std` are in RGB order all the same."""

    nested_layers: bool = True
    """As `Network` has it."""
    native_form: Literal["state dict", "folder"] | None = "state dict"
    """What `--native` writes. A folder is written by `Loader.write_folder`."""


class Loader(Component, ABC):
    """Turns a MODEL into a network, and writes adapted weights back in the same form.

    Every loader is imported to ask whether it `recognises` a name, so import your library inside
    the other methods.
    """

    example_name: ClassVar[str] = ""
    """A small MODEL that opens offline if not `pretrained`. `zoo check` uses it."""
    runs_code: ClassVar[bool] = False
    """Whether its names are code to run. Recipes and model files may not give those."""

    @abstractmethod
    def recognises(self, name: str) -> bool:
        """Whether this MODEL is of its kind."""

    @abstractmethod
    def load(self, request: ModelRequest) -> LoadedModel:
        """The network that a name of its kind stands for."""

    def build(self, architecture: dict[str, Any], shape: tuple[int, int]) -> nn.Module:
        """The module again, untrained and offline.

        `architecture` comes from a file that anyone may have written: import nothing by it.
        """
        raise NotImplementedError

    def write_folder(
        self, folder: Path, state: dict[str, Tensor], architecture: dict[str, Any], model: Model
    ) -> None:
        """Save the module's state dict, with the model's classes and preprocessing."""
        raise NotImplementedError

    def close_names(self, name: str) -> Sequence[str]:
        """What may have been meant by a name that no loader recognises."""
        return ()
