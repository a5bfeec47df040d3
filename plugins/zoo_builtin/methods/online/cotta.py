"""Continual test-time adaptation."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from zoo import Logits, Model, OnlineMethod, move_towards
from zoo_builtin.methods.online.augmentation import strong
from zoo_builtin.methods.online.settings import for_classes
from zoo_builtin.nn.losses import cross, symmetric

Share = Annotated[float, Field(ge=0, le=1)]

TEACHER_RATE = 0.001
"""Each step moves the teacher this share of the way to the student."""
MANY_CLASSES = 316
"""Above this, a model is nearer in log K to ImageNet's 1,000 classes than to CIFAR's 100."""


class Cotta(OnlineMethod):
    """A student learns from its averaged teacher, and random weights return to the source."""

    citation = "Wang et al., Continual test-time domain adaptation, 2022"
    needs = ""
    former_defaults: ClassVar[Mapping[str, object]] = {
        "lr": 1e-3,
        "optimizer": "adam",
        "restoration": 0.01,
        "symmetric_loss": False,
    }

    lr: PositiveFloat | None = None
    """The size of the one step that each batch causes. By default 0.001 for Adam, 0.01 for SGD."""
    optimizer: Literal["sgd", "nesterov", "adam"] | None = None  # type: ignore[assignment]
    """SGD has momentum 0.9. By default `adam` as on CIFAR, or above 316 classes `nesterov` as on
    ImageNet."""
    confidence: Share | None = None
    """Below this mean confidence of the source model, the teacher averages augmentations.
    By default 0.92, 0.72 and 0.1 for 10, 100 and 1,000 classes."""
    augmentations: PositiveInt = 32
    """How many it averages."""
    flip: bool = True
    """The augmentation mirrors images. Turn it off for text."""
    restoration: Share | None = None
    """Each weight returns to the source's with this chance at each step. By default 0.01, or above
    316 classes 0.001."""
    symmetric_loss: bool | None = None
    """Take the cross-entropy in both directions. By default only above 316 classes."""

    def for_smoke(self) -> Self:
        return replace(self, augmentations=2)

    def parameters(self, model: Model) -> list[nn.Parameter]:
        return list(model.parameters())

    def start(self) -> None:
        self.teacher, self.anchor = deepcopy(self.model), deepcopy(self.model)
        super().start()
        is_symmetric = self._like_imagenet if self.symmetric_loss is None else self.symmetric_loss
        self.divergence = symmetric if is_symmetric else cross
        published = 0.001 if self._like_imagenet else 0.01
        self.restored_share = published if self.restoration is None else self.restoration

    def optimizer_and_rate(self) -> tuple[str, float]:
        kind = self.optimizer or ("nesterov" if self._like_imagenet else "adam")
        return kind, self.lr or (1e-3 if kind == "adam" else 1e-2)

    @property
    def _like_imagenet(self) -> bool:
        return max(map(len, self.model.classes.values())) > MANY_CLASSES

    @property
    def predictor(self) -> Model:
        return self.teacher

    def adapt(self, images: Tensor) -> Logits:
        targets = self._targets(images)
        self.step([self.divergence(targets[h], z).mean() for h, z in self.forward(images).items()])
        move_towards(list(self.teacher.parameters()), self.trained, TEACHER_RATE)
        with torch.no_grad():
            for parameter, initial in zip(self.trained, self.initial, strict=True):
                parameter.copy_(
                    initial.where(torch.rand_like(initial) < self.restored_share, parameter)
                )
        return targets

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"teacher": self.teacher.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.teacher.load_state_dict(state["teacher"])

    @torch.no_grad()
    def _targets(self, images: Tensor) -> Logits:
        targets = self.forward(images, self.teacher, keep=True)
        # The step's one wait for the device. A mask would cost every batch 32 more forward passes.
        unsure = [
            head
            for head, scores in self.forward(images, self.anchor).items()
            if scores.softmax(1).amax(1).mean() < self._confidence_threshold(scores.shape[1])
        ]
        views = [
            self.forward(strong(images, flip=self.flip), self.teacher)
            for _ in range(self.augmentations if unsure else 0)
        ]
        return targets | {head: torch.stack([v[head] for v in views]).mean(0) for head in unsure}

    def _confidence_threshold(self, classes: int) -> float:
        return (
            for_classes(classes, (0.92, 0.72, 0.1)) if self.confidence is None else self.confidence
        )
