"""A checked recipe."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Literal

from zoo.bench.recipe.protocol import Protocols
from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.component import Component
from zoo.core.contracts.dataset import Dataset
from zoo.core.contracts.method import Method
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.shift import Holdout, Shift
from zoo.core.contracts.training import Training
from zoo.core.options import Choice


@dataclass(frozen=True)
class Tuning:
    """How a recipe selects among its methods' swept options."""

    rule: Literal["source", "target"]
    shifts: list[Choice[Shift]]
    """Of the source rule's validation streams. The target rule uses the recipe's own."""
    methods: frozenset[str]
    """The names of the methods that are tuned."""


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
    """Of a tuned method, every candidate."""
    monitors: list[Choice[Monitor]]
    tuning: Tuning | None
    shots: list[int]
    batch_sizes: list[int]
    seeds: list[int]
    repeats: int
    baseline: str | None
    split: Literal["test", "validation"]
    images: int | None
    """At most this many of the split's images make the streams."""
    metric: Literal["accuracy", "error"]
    """What the report's tables show."""
    text: str
    """The recipe as YAML, with overrides applied and paths absolute."""
    protocols: Protocols | None = None
    optional_methods: frozenset[str] = frozenset()
    """The labels of a protocol's methods that may turn out to have no cells: those in its file."""
    own_model: bool = False
    """Whether its backbone is made by the code of `--model`."""
    smoke: bool = False

    def is_tuned(self, method: Choice[Method]) -> bool:
        """Whether the method is one of the candidates that tuning selects from."""
        return self.tuning is not None and method.name in self.tuning.methods

    def selection_rule(self, method: Choice[Method]) -> str:
        """How the method's options were chosen, as results.csv's `selection` puts it."""
        if self.tuning and self.is_tuned(method):
            return f"{self.tuning.rule}-tuned"
        return f"{self.split} sweep" if method.swept else "none"

    def selects_with_target_labels(self, method: Choice[Method], shift: Choice[Shift]) -> bool:
        """Whether the choice of its options makes the method an oracle on this shift.

        The source rule does so where it alters images as the test does, at any severity.
        """
        rule = self.selection_rule(method)
        if self.tuning and rule == "source-tuned":
            return any(_alterations(shift) & _alterations(own) for own in self.tuning.shifts)
        return rule in ("target-tuned", "test sweep")


def _alterations(shift: Choice[Shift]) -> set[type]:
    """The classes of the innermost shifts that change how images look."""
    return {
        type(part)
        for part in nested(shift.component)
        if isinstance(part, Shift) and part.level == "low" and len(list(nested(part))) == 1
    }


def setting_of(shift: Choice[Shift]) -> str:
    """How its corruptions arrive, in the field's words. Reports never pool two settings."""
    stream = shift.component
    arrival = "continual" if stream.continual else "mixed" if stream.mixed else "reset"
    # A bare ordering is itself the shift under test, and stands beside `iid` and the others.
    is_sorted = stream.sorted_by_class and _alterations(shift)
    return f"{arrival}, sorted by class" if is_sorted else arrival


def nested(value: object) -> Iterator[Component]:
    """A component, and every component among its options at any depth."""
    if isinstance(value, Component):
        yield value
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from nested(item)
