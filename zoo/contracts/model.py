"""A backbone with its heads, class names and preprocessing."""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from unicodedata import normalize

import torch
from torch import Tensor, nn

from zoo.contracts.backbone import Backbone
from zoo.errors import ZooError

Logits = dict[str, Tensor]
"""For each head, (N, outputs) scores."""


class Model(nn.Module):
    """Classifies float (N, 3, H, W) images in [0, 1]: normalise, `body`, `neck`, `heads`."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, size: int, classes: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        if taken := [
            head
            for head in classes
            if head == "pair" or "." in head or hasattr(nn.ModuleDict(), head)
        ]:
            raise ZooError(f"A head cannot be called '{taken[0]}'. Rename that column of labels.")
        network = backbone.build(size)
        self.size, self.width, self.head_name = size, network.width, backbone.head_name
        self.backbone = backbone
        self.crop: float | None = None
        """The share of an image's shorter side that it takes. None stretches the whole."""
        self.classes = {head: list(names) for head, names in classes.items()}
        self.register_buffer("mean", torch.tensor(network.mean).float().view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(network.std).float().view(-1, 1, 1))
        self.body = network.body
        self.neck: nn.Module = nn.Identity()
        self.heads = nn.ModuleDict(
            {head: backbone.head(self.width, len(names)) for head, names in classes.items()}
        )
        backbone.finish(self)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.mean.device

    @property
    def stages(self) -> list[nn.Module]:
        """The pieces of the body that run one after another."""
        return list(self.body) if isinstance(self.body, nn.Sequential) else [self.body]

    @property
    def layers(self) -> dict[str, nn.Module]:
        """The parts that have parameters, from the input to the heads, by their recipe names."""
        parts: dict[str, nn.Module] = {}
        for name, child in self.body.named_children():
            is_stack = isinstance(child, nn.Sequential | nn.ModuleList)
            if is_stack and not isinstance(self.body, nn.Sequential):
                parts.update({f"{name}.{place}": part for place, part in child.named_children()})
            else:
                parts[name] = child
        parts[self.head_name] = self.heads
        return {name: part for name, part in parts.items() if list(part.parameters())}

    def outputs_for(self, names: Sequence[str], head: str = "class") -> list[int | None]:
        """Each name's output, if any. Letter case, and spaces against underscores, do not count."""
        outputs: dict[str, int] = {}
        for place, name in enumerate(self.classes[head]):
            # ImageNet's classes go by their number or by their word: `n01440764 tench`.
            parts = name.split(" ", 1) if re.match(r"n\d{8} ", name) else []
            outputs |= {key: place for key in map(_plain, [name, *parts]) if key not in outputs}
        exact = {name: place for place, name in enumerate(self.classes[head])}
        return [exact.get(name, outputs.get(_plain(name))) for name in names]

    def features(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """The body's output for images; or that of `stages[start:stop]`, for their input."""
        if start == 0:
            x = (x - self.mean) / self.std
        if x.dim() == 4 and x.device.type != "mps":
            x = x.contiguous(memory_format=torch.channels_last)
        precision = self.backbone.precision
        is_mixed = precision == "bfloat16" or (precision == "auto" and _has_bfloat16(x.device))
        with torch.autocast(x.device.type, torch.bfloat16) if is_mixed else nullcontext():
            for stage in self.stages[start:stop]:
                x = stage(x)
        return x.to(self.mean.dtype)

    def classify(self, features: Tensor) -> Logits:
        """Each head's logits for the body's features."""
        features = self.neck(features)
        return {name: head(features) for name, head in self.heads.items()}

    def forward(self, x: Tensor, start: int = 0) -> Logits:
        """Each head's logits for images, or for the input of `stages[start]`."""
        return self.classify(self.features(x, start))

    def reset_state(self) -> None:
        """Begin a new stream: call `reset_state` on every part that has one."""
        for module in self.modules():
            if module is not self and callable(reset := getattr(module, "reset_state", None)):
                reset()


def _plain(name: str) -> str:
    return " ".join(normalize("NFC", name).casefold().replace("_", " ").split())


def _has_bfloat16(device: torch.device) -> bool:
    # bfloat16 needs no loss scaling, so no method has to know of it.
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
