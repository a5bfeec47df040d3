"""Train the whole network on labelled images."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from zoo import Batch, Labelled, Model, Task

BATCH = 32
WARM_UP = 0.1
"""The share of the steps in which the rate rises."""


class Examples(NamedTuple):
    """uint8 images, and their classes."""

    images: Tensor
    labels: Tensor

    @classmethod
    def of(cls, labelled: Labelled) -> Self:
        """With the labels of the head `class`."""
        return cls(as_bytes(labelled.batch), labelled.labels["class"])

    def at(self, places: Tensor) -> "Examples":
        """Some of them, by positions or by a mask."""
        return Examples(self.images[places], self.labels[places])

    @torch.no_grad()
    def hits(self, model: Model) -> Tensor:
        """For each, whether the model gets it right."""
        logits = torch.cat([model(part / 255)["class"] for part in self.images.split(BATCH)])
        return logits.argmax(1) == self.labels


def as_bytes(batch: Batch) -> Tensor:
    """Its images, as uint8."""
    return torch.cat([(255 * part.images).round().byte() for part in batch.split(BATCH)])


def fine_tune(model: Model, examples: Examples, steps: int, lr: float) -> None:
    """In place, with each class as likely as any other.

    Normalisation keeps its stored statistics, which those of so few images would only blur.
    """
    optimizer = torch.optim.Adam(model.requires_grad_().parameters(), lr)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (WARM_UP * steps), 1 - step / steps)
    )
    chances = 1 / examples.labels.bincount()[examples.labels].cpu()
    with Task("Training on the labels", steps) as task:
        for _ in range(steps):
            images, labels = examples.at(torch.multinomial(chances, BATCH, replacement=True))
            cross_entropy(model(jittered(images) / 255)["class"], labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            task.advance()
    model.requires_grad_(False)


def jittered(images: Tensor) -> Tensor:
    """Each moved by up to an eighth of its sides. A flip could change a character's class."""
    height, width = images.shape[-2:]
    most = min(height, width) // 8
    padded = pad(images.float(), (most,) * 4, "replicate").to(images)
    crops = zip(padded, torch.randint(2 * most + 1, (len(images), 2)).tolist(), strict=True)
    return torch.stack([x[:, top : top + height, left : left + width] for x, (top, left) in crops])
