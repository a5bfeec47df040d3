"""A checked recipe."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from zoo.contracts.backbone import Backbone
from zoo.contracts.component import Component
from zoo.contracts.dataset import Dataset
from zoo.contracts.method import Method
from zoo.contracts.shift import Holdout, Shift
from zoo.contracts.training import Training

C = TypeVar("C", bound=Component)


@dataclass(frozen=True, eq=False)
class Choice(Generic[C]):
    """One value of one of a recipe's axes."""

    component: C
    name: str
    """The recipe's `name`, or else the registry's."""
    swept: tuple[tuple[str, object], ...] = ()
    where: str = ""
    use: str = ""
    """The name in the registry."""

    @property
    def label(self) -> str:
        """The name, followed by any swept options."""
        return " ".join([self.name, *(f"{option}={value}" for option, value in self.swept)]).strip()


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every axis of an experiment, with its sweeps unfolded."""

    name: str
    data: Choice[Dataset]
    holdouts: list[Choice[Holdout]]
    backbones: list[Choice[Backbone]]
    trainings: list[Choice[Training]]
    shifts: list[Choice[Shift]]
    methods: list[Choice[Method]]
    shots: list[int]
    batch_sizes: list[int]
    seeds: list[int]
    repeats: int
    baseline: str | None
    split: Literal["test", "validation"]
    images: int | None
    """At most this many of the split's images make the streams."""
    text: str
    """The recipe as YAML, with overrides applied and paths absolute."""
    smoke: bool = False
