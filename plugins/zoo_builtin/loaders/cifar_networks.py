"""Two networks for 32 px images. Their layers have the names of RobustBench's checkpoints."""

from collections import OrderedDict
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import relu


def _convolution(
    inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups, bias=False)


class PreActivationBlock(nn.Module):
    """Twice normalise, rectify and convolve. A projecting shortcut shares the first activation."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _convolution(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), _convolution(outputs, outputs, 3)
        self.convShortcut = None if inputs == outputs else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        active = relu(self.bn1(x))
        shortcut = x if self.convShortcut is None else self.convShortcut(active)
        return shortcut + self.conv2(relu(self.bn2(self.conv1(active))))


class WideResNet(nn.Sequential):
    """WRN-28-10 of Zagoruyko and Komodakis, Wide residual networks, 2016."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv1, inputs = _convolution(3, 16, 3), 16
        for number, (width, stride) in enumerate([(160, 1), (320, 2), (640, 2)], 1):
            blocks = [PreActivationBlock(inputs, width, stride)]
            blocks += [PreActivationBlock(width, width, 1) for _ in range(3)]
            self.add_module(
                f"block{number}", nn.Sequential(OrderedDict(layer=nn.Sequential(*blocks)))
            )
            inputs = width
        self.bn1, self.relu = nn.BatchNorm2d(inputs), nn.ReLU()
        self.pool, self.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        self.fc = nn.Linear(inputs, classes)


class GroupedBottleneck(nn.Module):
    """Reduce to half the output's width, convolve in four groups, and expand."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        inner = outputs // 2
        self.conv_reduce, self.bn_reduce = _convolution(inputs, inner, 1), nn.BatchNorm2d(inner)
        self.conv_conv, self.bn = _convolution(inner, inner, 3, stride, 4), nn.BatchNorm2d(inner)
        self.conv_expand, self.bn_expand = _convolution(inner, outputs, 1), nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if inputs != outputs:
            projection = _convolution(inputs, outputs, 1, stride)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        inner = relu(self.bn(self.conv_conv(relu(self.bn_reduce(self.conv_reduce(x))))))
        return relu(self.bn_expand(self.conv_expand(inner)) + self.downsample(x))


class ResNeXt(nn.Sequential):
    """ResNeXt-29 (4 x 32d) of Xie et al., Aggregated residual transformations, 2017."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv_1_3x3, inputs = _convolution(3, 64, 3), 64
        self.bn_1, self.relu = nn.BatchNorm2d(inputs), nn.ReLU()
        for number, (width, stride) in enumerate([(256, 1), (512, 2), (1024, 2)], 1):
            blocks = [GroupedBottleneck(inputs, width, stride)]
            blocks += [GroupedBottleneck(width, width, 1) for _ in range(2)]
            self.add_module(f"stage_{number}", nn.Sequential(*blocks))
            inputs = width
        self.pool, self.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        self.classifier = nn.Linear(inputs, classes)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:  # type: ignore[override]
        """RobustBench's class also saves its normalisation, which zoo applies before the module."""
        for name in ("mu", "sigma"):
            state.pop(prefix + name, None)
        super()._load_from_state_dict(state, prefix, *rest)
