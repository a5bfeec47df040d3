"""A method adapts a model to shifted data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from zoo.core.contracts.component import Component
from zoo.core.errors import ZooError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import numpy as np
    from matplotlib.figure import Figure
    from torch import Tensor

    from zoo.core.contracts.backbone import Backbone
    from zoo.core.contracts.batch import Batch, Labelled
    from zoo.core.contracts.model import Logits, Model
    from zoo.core.contracts.training import Training


@dataclass(frozen=True)
class Source:
    """The data that the model was trained and selected on, each part in random order."""

    train: Labelled
    validation: Labelled
    labels_are_answers: bool = False
    """Whether the model's own answers stand in for some or all of the labels."""
    is_held_out: bool = True
    """Whether the model is known not to have been trained on `validation`."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a method may know of the shifted data before the stream begins."""

    support: Labelled | None = None
    """`shots` images of each class, the same for every method, if it takes `support`."""
    stream: Batch | None = None
    """The whole unlabelled stream, for an `offline` method."""
    validation: Labelled | None = None
    """Labelled shifted images from outside the test split, for an `oracle`."""
    shared: dict[Any, Any] = field(default_factory=dict)
    """Work to reuse: all cells with this model, support set and stream get the same dict."""
    background: Executor | None = None
    """Given by a server. Slow refits may be submitted here, so that no `predict` waits for them."""


@dataclass(frozen=True)
class Outcome:
    """One finished cell, as a method's figures see it."""

    shift: str
    level: str | None
    arrays: Mapping[str, np.ndarray]


class Method(Component, ABC):
    """Every step is optional but `predict`. Each cell gets a fresh instance.

    The steps, in order: `backbone` and `training`; `check`; `calibrate`; then for each
    cell `start`, `fit`, `predict` for every batch, and `arrays`, `explain` and `export`.
    """

    needs: ClassVar[str] = ""
    """What `check` asks of a model, in words, for `zoo show`."""
    predicts: ClassVar[Literal["before", "after"] | None] = None
    """Whether a batch's prediction is made before or after the update that it causes."""
    support: ClassVar[Literal["unused", "optional", "required"]] = "unused"
    """Whether `fit` takes a labelled support set."""
    frozen_backbone: ClassVar[bool] = False
    """Claims that it leaves the body's weights and statistics alone. `zoo check` tests it."""
    causal: ClassVar[bool] = False
    """Claims that no prediction depends on a later image, even of its own batch. Likewise."""
    calibration_options: ClassVar[tuple[str, ...] | None] = None
    """The options that `calibrate` reads, if not all. Subclasses do not inherit it.

    Instances that agree on these share one calibration, as in a sweep over a learning rate.
    """

    @property
    def oracle(self) -> bool:
        """Whether `fit` reads labelled target validation data. Reports mark it."""
        return False

    @property
    def needs_source(self) -> bool:
        """Whether it cannot do without source images. If it can, `calibration` may be empty."""
        return type(self).calibrate is not Method.calibrate

    @property
    def trains_on_target(self) -> bool:
        """Whether its export was trained on the target, or fitted to the target's clusters.

        Such a model flatters an estimate of accuracy, so `zoo adapt` discounts its gain. It is
        read after the stream. A method that only corrects statistics or priors sets it to False.
        """
        return True

    @property
    def trains_for_consistency(self) -> bool:
        """Whether that training may have made its answers agree across views or neighbours.

        If not, `zoo adapt` counts answers that hold better on a second view as a sign of gain.
        """
        return self.trains_on_target

    def offline(self, shots: int) -> bool:
        """Whether `fit` reads the whole unlabelled stream. Reports mark it."""
        return False

    def backbone(self, backbone: Backbone) -> Backbone:
        """The backbone to train, given the recipe's."""
        return backbone

    def training(self, source: Training) -> Sequence[Training]:
        """The phases that make this method's model. Methods share those they begin with."""
        return [source]

    def check(self, model: Model) -> None:
        """Raise `ZooError` if this untrained model cannot be adapted. Runs at planning."""

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        """Read a copy of the finished model and its data. Cached, and becomes `calibration`."""
        return {}

    def begin(self, model: Model, calibration: Mapping[str, Tensor] | None = None) -> Self:
        """A fresh instance, started on a model that it will not change."""
        fresh = replace(self)
        fresh._source, fresh._calibration = model, calibration or {}
        fresh.start()
        return fresh

    @cached_property
    def model(self) -> Model:
        """This instance's own copy of the model: in evaluation mode, no gradients required."""
        self._source: Model
        return deepcopy(self._source).eval().requires_grad_(False)

    @cached_property
    def calibration(self) -> dict[str, Tensor]:
        """This instance's own copy of what `calibrate` returned."""
        self._calibration: Mapping[str, Tensor]
        return {name: tensor.clone() for name, tensor in self._calibration.items()}

    def start(self) -> None:
        """Set up optimisers and other state, as plain attributes."""

    def fit(self, target: Target) -> None:
        """Adapt before the stream begins."""

    @abstractmethod
    def predict(self, batch: Batch) -> Logits:
        """Score the stream's next batch, which may hold a single image, and adapt to it."""

    def arrays(self) -> Mapping[str, np.ndarray]:
        """Anything to store with the cell's predictions."""
        return {}

    def explain(self) -> str:
        """In a sentence, what it has decided so far. Reports and `zoo adapt` show it."""
        return ""

    def current_action(self) -> str:
        """In a few words, what it does to the latest images, for `Adapter.status`."""
        return "adapting"

    def export(self) -> Model:
        """The adapted model as it stands, to classify each image alone from now on."""
        raise ZooError("its state cannot be exported: it is more than a model's weights.")

    def state_dict(self) -> dict[str, Any]:
        """What the stream has changed besides `model`, for `Adapter.save`.

        It holds tensors, numbers and strings, in lists, tuples and dicts, and its keys are a
        stored format. By default it is every attribute. A method that defines it later gets the
        states saved until then as plain data, under the names of those attributes.
        """
        from zoo.core.contracts.attributes import capture

        others = {
            "model",
            "calibration",
            "_source",
            "_calibration",
            *(f.name for f in fields(self)),
        }
        return {name: capture(value) for name, value in vars(self).items() if name not in others}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from such a state, in a fresh instance. Its tensors are on the model's device."""
        from zoo.core.contracts.attributes import restore

        restore(("object", state), self, self._source.device)

    @classmethod
    def figures(cls, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Figure]]:
        """Captions and figures for the report, from one cell of each shift."""
        return iter(())
