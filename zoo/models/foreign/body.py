"""Make a whole network into a body, from (N, 3, size, size) images to (N, width) features."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from zoo.core.errors import ZooError
from zoo.models.foreign.copying import copy_module
from zoo.models.foreign.repairs import repair_modes

LUMA = (0.299, 0.587, 0.114)
"""The weights of red, green and blue in grey, as Pillow and torchvision have them."""
SMALLEST_PROBABILITY = 1e-30


@dataclass(frozen=True, kw_only=True)
class Anatomy:
    """How a network is called, and where its features are. Model files store it."""

    width: int = 0
    classifier: str | None = None
    """The path of the linear layer that became the head. If None, the logits are the features."""
    is_wrapped: bool = False
    """False if the network, with nothing in place of its classifier, is a body as it stands."""
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    shape: tuple[int, int] | None = None
    """The height and width of its input, if they differ."""
    arguments: dict[str, bool | int | float | str] = field(default_factory=dict)
    output: str = ""
    """Which of the `output_tensors` is read."""
    gives_probabilities: bool = False
    gives_sigmoids: bool = False
    """Whether each of those probabilities stands alone, as a single one always does."""


class Wrapper(nn.Module):
    """Calls a network as it expects, and reads its features from whatever it returns."""

    def __init__(self, module: nn.Module, anatomy: Anatomy) -> None:
        super().__init__()
        self.module, self.anatomy = module, anatomy
        self.training = module.training

    def extra_repr(self) -> str:
        return repr(self.anatomy)

    def forward(self, images: Tensor) -> Tensor:
        try:
            output = call(self.module, images, self.anatomy)
        except _Features as features:
            return features.args[0].reshape(images.shape[0], -1)
        scores = output_tensors(output, images.shape[0])[self.anatomy.output]
        if not self.anatomy.gives_probabilities:
            return scores
        logits = scores.clamp_min(SMALLEST_PROBABILITY).log()
        if self.anatomy.width == 1 or self.anatomy.gives_sigmoids:
            return logits - (1 - scores).clamp_min(SMALLEST_PROBABILITY).log()
        return logits


class _Features(Exception):
    """Ends a forward pass at the classifier, and carries its input."""


class _Exit(nn.Module):
    """Stands where the classifier stood, so that no softmax after it is applied to the features."""

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.axis = 1 if isinstance(classifier, nn.Conv2d) else -1
        self.outputs = getattr(classifier, "out_features", getattr(classifier, "out_channels", 1))
        self.raises = True

    def forward(self, features: Tensor) -> Tensor:
        if self.raises:
            raise _Features(features)
        shape = list(features.shape)
        shape[self.axis] = self.outputs
        return features.new_zeros(shape)


class _Traceable(nn.Module):
    """A `Wrapper` that runs on past the classifier's place, and leaves the result unused."""

    def __init__(self, wrapper: Wrapper) -> None:
        super().__init__()
        self.module, self.anatomy = wrapper.module, wrapper.anatomy

    def forward(self, images: Tensor) -> Tensor:
        features: list[Tensor] = []
        place = self.module.get_submodule(str(self.anatomy.classifier))
        with place.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
            call(self.module, images, self.anatomy)
        return features[0].reshape(images.shape[0], -1)


def traceable(body: nn.Module) -> nn.Module:
    """Take a body apart for `torch.export`, which cannot follow an exception out of a module."""
    exits = [part for part in body.modules() if isinstance(part, _Exit)]
    for part in exits:
        part.raises = False
    return _Traceable(body) if exits and isinstance(body, Wrapper) else body


def make_body(module: nn.Module, anatomy: Anatomy) -> nn.Module:
    """The body of a network, which loses its classifier."""
    if path := anatomy.classifier:
        classifier = module.get_submodule(path)
        replace_part(module, path, _Exit(classifier) if anatomy.is_wrapped else nn.Identity())
    return Wrapper(module, anatomy) if anatomy.is_wrapped else module


def replace_part(module: nn.Module, path: str, part: nn.Module) -> None:
    """Put another module in the place of an existing one."""
    module.get_submodule(path)
    parent, _, name = path.rpartition(".")
    setattr(module.get_submodule(parent), name, part)


def call(module: nn.Module, images: Tensor, anatomy: Anatomy) -> Any:
    """The network's own output, for normalised RGB images: square, or of its own shape."""
    for axis, side in enumerate(anatomy.shape or (), 2):
        # Decoding repeats the pixels of the shorter side to fill the square: take each once.
        centres = (2 * torch.arange(side, device=images.device) + 1) * images.shape[axis]
        images = images.index_select(axis, centres // (2 * side))
    if anatomy.channels == "grey":
        images = sum(share * images.narrow(1, place, 1) for place, share in enumerate(LUMA))  # type: ignore[assignment]
    elif anatomy.channels == "bgr":
        images = images.flip(1)
    return module(images, **anatomy.arguments)


def output_tensors(output: Any, images: int) -> dict[str, Tensor]:
    """The tensors with a vector for each image in what a network returned, as (images, length)."""
    if isinstance(output, Tensor):
        named = {"": output}
    elif isinstance(output, tuple | list):
        names = getattr(output, "_fields", map(str, range(len(output))))
        named = dict(zip(names, output, strict=True))
    else:
        named = dict(output if isinstance(output, Mapping) else getattr(output, "__dict__", {}))
    vectors = {}
    for name, tensor in named.items():
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            # `squeeze()` drops the axis of a batch of one, and that of a single logit.
            was_squeezed = tensor.dim() < 2 and images == 1
            if was_squeezed or (tensor.shape[:1] == (images,) and tensor.shape[2:].numel() == 1):
                vectors[str(name)] = tensor.reshape(images, -1)
    return vectors


def private_copy(module: nn.Module) -> nn.Module:
    """A prepared copy of a user's module."""
    try:
        with torch.inference_mode(False):
            return prepare(copy_module(_unwrap(module)))
    except (TypeError, RuntimeError) as error:
        raise ZooError(
            f"The module cannot be copied, and every method needs a copy: {error}"
        ) from error


def prepare(module: nn.Module) -> nn.Module:
    """The module itself: in float32 on the CPU, and in evaluation mode."""
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise ZooError(
            "The module is TorchScript, whose layers cannot be watched or changed. "
            "Give the nn.Module that it was made from."
        )
    module = _unwrap(module)
    module.cpu()
    module.float()
    repair_modes(module)
    return module


def _unwrap(module: nn.Module) -> nn.Module:
    """The network inside DataParallel or torch.compile."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrap(module.module)
    return _unwrap(module.get_submodule("_orig_mod")) if hasattr(module, "_orig_mod") else module
