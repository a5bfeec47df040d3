"""A user's file, as small as can be. `zoo check python_file` opens it."""

from torch import nn


def build() -> nn.Module:
    """A classifier of three classes."""
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    )
