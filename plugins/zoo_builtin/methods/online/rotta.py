"""Robust test-time adaptation in dynamic scenarios."""

from collections import Counter
from copy import deepcopy
from math import exp, log
from typing import Any, NamedTuple

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from zoo import (
    Batch,
    Logits,
    Method,
    Model,
    affines,
    batch_norms,
    require_batch_norm,
    require_gradients,
)
from zoo_builtin.methods.online.augmentation import strong
from zoo_builtin.nn.blended_norms import Blend
from zoo_builtin.nn.losses import cross

STATISTICS_RATE = 0.05
"""Each step moves the normalisation statistics this share of the way to the memory's."""
TEACHER_RATE = 0.001
"""And the teacher this share of the way to the student."""


class Item(NamedTuple):
    """An image in memory, with the teacher's prediction."""

    image: Tensor
    label: int
    entropy: float
    arrival: int


class Memory:
    """Images balanced over their predicted classes. The new and the certain stay."""

    def __init__(self, capacity: int, classes: int) -> None:
        self.capacity, self.classes, self.now = capacity, classes, 0
        self.items: list[Item] = []

    def offer(self, image: Tensor, label: int, entropy: float) -> None:
        """Add the image if there is room, or if it scores below its rival."""
        new = Item(image.clone(), label, entropy, self.now)
        counts = Counter(item.label for item in self.items)
        is_rare = counts[label] < self.capacity / self.classes
        if is_rare and len(self.items) < self.capacity:
            self.items.append(new)
        else:
            most = max(counts.values())
            rivals = {k for k, count in counts.items() if count == most} if is_rare else {label}
            score, place = max(
                (self._score(item), place)
                for place, item in enumerate(self.items)
                if item.label in rivals
            )
            if self._score(new) < score:
                del self.items[place]
                self.items.append(new)
        self.now += 1

    def ages(self) -> list[float]:
        """Each item's age, in capacities."""
        return [(self.now - item.arrival) / self.capacity for item in self.items]

    def _score(self, item: Item) -> float:
        """sigmoid(age / capacity) + entropy / ln K. The highest score is the first to go."""
        age = (self.now - item.arrival) / self.capacity
        return 1 / (1 + exp(-age)) + item.entropy / log(max(self.classes, 2))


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
        self.steps = torch.optim.Adam(trained, self.lr)
        self.memory = Memory(self.capacity, len(self.model.classes["class"]))

    def predict(self, batch: Batch) -> Logits:
        self._blend(0)
        logits = self.teacher(batch.images)
        p = logits["class"].softmax(1)
        entropies = -(p * (p + 1e-6).log()).sum(1)
        for offer in zip(batch.images, p.argmax(1).tolist(), entropies.tolist(), strict=True):
            self.memory.offer(*offer)
            if self.memory.now % self.capacity == 0:
                self._learn()
        return logits

    def _blend(self, share: float) -> None:
        for blend in self.blends:
            blend.share = share

    def _learn(self) -> None:
        self._blend(STATISTICS_RATE)
        images = torch.stack([item.image for item in self.memory.items])
        weights = images.new_tensor(self.memory.ages()).neg().sigmoid()
        targets, logits = self.teacher(images), self.student(strong(images, flip=self.flip))
        torch.autograd.backward([(weights * cross(targets[h], logits[h])).mean() for h in logits])
        self.steps.step()
        self.steps.zero_grad()
        for average, parameter in zip(affines(self.teacher), affines(self.student), strict=True):
            average.lerp_(parameter.detach(), TEACHER_RATE)

    def state_dict(self) -> dict[str, Any]:
        return {
            "teacher": self.teacher.state_dict(),
            "student": self.student.state_dict(),
            "steps": self.steps.state_dict(),
            "memory": {"items": list(map(tuple, self.memory.items)), "now": self.memory.now},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.teacher.load_state_dict(state["teacher"])
        self.student.load_state_dict(state["student"])
        self.steps.load_state_dict(state["steps"])
        self.memory.items = [Item(*item) for item in state["memory"]["items"]]
        self.memory.now = state["memory"]["now"]

    def export(self) -> Model:
        model = deepcopy(self.model)
        model.load_state_dict(self.teacher.state_dict())
        return model
