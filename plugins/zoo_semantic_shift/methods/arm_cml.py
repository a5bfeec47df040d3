"""Adaptive risk minimisation with a context network. A group is a batch."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from zoo import Model, Training, ZooError
from zoo_semantic_shift.methods.base import Learned


class WithContext(nn.Module):
    """A body that also sees, as extra channels, a learned summary of the whole batch."""

    def __init__(self, body: nn.Module, width: int, channels: int) -> None:
        super().__init__()
        self.context = nn.Sequential(
            *(nn.Conv2d(3, width, 5, padding=2), nn.BatchNorm2d(width), nn.ReLU(inplace=True)),
            *(nn.Conv2d(width, width, 5, padding=2), nn.BatchNorm2d(width), nn.ReLU(inplace=True)),
            nn.Conv2d(width, channels, 5, padding=2),
        )
        self.body = body
        first = next((part for part in body.modules() if isinstance(part, nn.Conv2d)), None)
        if first is None or (first.in_channels, first.groups) != (3, 1):
            raise ZooError("it does not begin with a convolution of the image.")
        # The new inputs start at zero weight, so the body starts as the source model's.
        added = first.weight.new_zeros(first.out_channels, channels, *first.kernel_size)
        first.weight = nn.Parameter(torch.cat([first.weight.detach(), added], 1))
        first.in_channels += channels

    def forward(self, images: Tensor) -> Tensor:
        # The last convolution is linear, so it may act on the batch's mean, not on each image.
        hidden = self.context[:-1](images).mean(0, keepdim=True)
        context = self.context[-1](hidden).expand(len(images), -1, -1, -1)
        joined = torch.cat([images, context.to(images.dtype)], 1)
        return self.body(joined.contiguous(memory_format=torch.channels_last))


class ArmCmlTraining(Training):
    """Train the context network with the classifier."""

    title = "arm_cml"

    width: int
    channels: int

    def extend(self, model: Model) -> None:
        model.body = WithContext(model.body, self.width, self.channels)


class ArmCml(Learned):
    """Give each image a context that a second network computes from its batch."""

    citation = "Zhang et al., Adaptive risk minimization: learning to adapt to domain shift, 2021"
    needs = "a backbone that begins with a convolution"

    width: PositiveInt = 64
    """Channels of the context network's two hidden layers."""
    channels: PositiveInt = 3
    """Channels of the context."""

    def phase(self, source: Training, **settings: Any) -> Training:
        sizes = {"width": self.width, "channels": self.channels}
        return source.then(ArmCmlTraining, frozen=False, **sizes, **settings)
