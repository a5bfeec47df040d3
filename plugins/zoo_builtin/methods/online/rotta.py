"""Robust test-time adaptation in dynamic scenarios."""

from copy import deepcopy
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from zoo import (
    Batch,
    Logits,
    Method,
    Model,
    Subset,
    affines,
    batch_norms,
    descend,
    load_optimizer,
    masked_mean,
    move_towards,
    new_optimizer,
    require_batch_norm,
    require_gradients,
)
from zoo_builtin.methods.online.augmentation import strong
from zoo_builtin.methods.online.balanced_memory import Memory
from zoo_builtin.nn.blended_norms import Blend
from zoo_builtin.nn.losses import cross

STATISTICS_RATE = 0.05
"""Each step moves the normalisation statistics this share of the way to the memory's."""
TEACHER_RATE = 0.001
"""And the teacher this share of the way to the student."""


class Rotta(Method):
    """A teacher and student learn from a class-balanced memory, with slow statistics."""

    citation = "Yuan, Xie and Li, Robust test-time adaptation in dynamic scenarios, 2023"
    needs = "batch normalisation"
    predicts = "before"
    causal = True

    lr: PositiveFloat = 1e-3
    """Adam's rate."""
    capacity: PositiveInt = 64
    """The images in memory, and between steps."""
    flip: bool = True
    """The augmentation mirrors images. Turn it off for text."""

    def check(self, model: Model) -> None:
        require_batch_norm(model)
        require_gradients(model, (p for norm in batch_norms(model) for p in affines(norm)))

    def start(self) -> None:
        self.teacher, self.student = deepcopy(self.model), deepcopy(self.model)
        self.blends = [Blend(m, unbiased=False, store=True) for m in (self.teacher, self.student)]
        trained = [p.requires_grad_() for norm in batch_norms(self.student) for p in affines(norm)]
        self.steps = new_optimizer("adam", trained, self.lr)
        self.memory = Memory(self.capacity, len(self.model.classes["class"]), self.model.device)
        self.since_step = 0
        """How many images have come since the last step."""

    def predict(self, batch: Batch) -> Logits:
        self._blend(0)
        logits = self.teacher(batch.images)
        p = logits["class"].softmax(1)
        offers = batch.images, p.argmax(1), -(p * (p + 1e-6).log()).sum(1)
        for start in range(-self.since_step, len(batch), self.capacity):
            stop = start + self.capacity
            self.memory.offer(*(values[max(start, 0) : stop] for values in offers))
            if stop <= len(batch):
                self._learn()
        self.since_step = (self.since_step + len(batch)) % self.capacity
        return logits

    def _blend(self, share: float, mask: Tensor | None = None) -> None:
        for blend in self.blends:
            blend.share, blend.mask = share, mask

    def _learn(self) -> None:
        images, ages, is_filled = self.memory.contents()
        images, ages, is_filled = map(Subset(is_filled).pick, (images, ages, is_filled))
        self._blend(STATISTICS_RATE, is_filled)
        weights = (-ages / self.capacity).sigmoid()
        targets, logits = self.teacher(images), self.student(strong(images, flip=self.flip))
        losses = [weights * cross(targets[head], logits[head]) for head in logits]
        torch.autograd.backward([masked_mean(loss, is_filled) for loss in losses])
        descend(self.steps)
        move_towards(affines(self.teacher), affines(self.student), TEACHER_RATE)

    def state_dict(self) -> dict[str, Any]:
        return {
            "teacher": self.teacher.state_dict(),
            "student": self.student.state_dict(),
            "steps": self.steps.state_dict(),
            "memory": {"items": self.memory.items(self.since_step), "now": self.since_step},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.teacher.load_state_dict(state["teacher"])
        self.student.load_state_dict(state["student"])
        load_optimizer(self.steps, state["steps"])
        self.memory.load(state["memory"]["items"], state["memory"]["now"])
        self.since_step = state["memory"]["now"] % self.capacity

    def export(self) -> Model:
        model = deepcopy(self.model)
        model.load_state_dict(self.teacher.state_dict())
        return model
