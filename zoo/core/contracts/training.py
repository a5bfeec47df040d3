"""One phase of supervised training: a recipe's `train` section, or a method's addition."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from zoo.core.contracts.component import Component
from zoo.core.contracts.shift import Shift

if TYPE_CHECKING:
    from torch import Tensor

    from zoo.core.contracts.batch import Labelled
    from zoo.core.contracts.model import Model

Phase = TypeVar("Phase", bound="Training")


class Training(Component):
    """Minimise the heads' summed cross-entropy; keep the epoch that validates best."""

    title: ClassVar[str] = "source"
    """What progress and `--dry-run` call this phase."""

    epochs: NonNegativeInt = 10
    """Passes over the training images. 0 suits the backbone `trained`."""
    batch_size: PositiveInt = 64
    """Images a step."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """SGD has momentum 0.9."""
    lr: PositiveFloat = 1e-3
    """The learning rate, or its peak."""
    schedule: Literal["one_cycle", "constant"] = "one_cycle"
    """One cycle rises for 15% of the steps, then falls along a cosine."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled for AdamW, added to the gradient for SGD."""
    augment: tuple[Literal["flip", "crop"], ...] = ()
    """Mirror images at random; move them by up to a sixteenth of their side."""
    frozen: bool = False
    """Leave the backbone as it is, and train on its features, computed once and not augmented."""
    order: Shift | None = None
    """A shift that orders the training and validation images, drawn anew each epoch."""
    compile: bool = False
    """Pass each step through torch.compile, which pays only in long trainings."""

    def extend(self, model: Model) -> None:
        """Change the architecture before this phase, or before its saved weights load."""

    def initialise(self, model: Model, train: Labelled) -> None:
        """Set new weights from the training images, before the first epoch."""

    def parameter_groups(self, model: Model) -> list[dict[str, Any]]:
        """What the optimiser trains, and at which rates."""
        return [{"params": [p for p in model.parameters() if p.requires_grad], "lr": self.lr}]

    def loss(self, model: Model, x: Tensor, labels: dict[str, Tensor]) -> Tensor:
        """The loss of a batch of augmented images or, if `frozen`, of features."""
        from torch.nn.functional import cross_entropy

        logits = model.classify(x) if self.frozen else model(x)
        first, *others = (cross_entropy(logits[head], labels[head]) for head in labels)
        return sum(others, first)

    def then(self, phase: type[Phase], **options: Any) -> Phase:
        """Another phase, with this one's settings but for `options`."""
        shared = {field.name: getattr(self, field.name) for field in fields(Training)}
        return phase(**shared | options)

    def for_smoke(self) -> Self:
        return replace(self, epochs=1)
