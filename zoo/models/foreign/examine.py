"""Run a network on trial images, to find how it is called and which layer makes its logits."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from zoo.core.device import seeded
from zoo.core.errors import ZooError
from zoo.core.progress import note
from zoo.core.stages import TRIAL_IMAGES
from zoo.models.foreign.body import Anatomy, call, make_body, output_tensors, replace_part


@dataclass(frozen=True)
class Findings:
    """A network's anatomy, and the head that gives its logits from its body's features."""

    anatomy: Anatomy
    weight: Tensor
    bias: Tensor
    last_linear: str | None
    """The path of the layer that makes the logits, even if it stays in the body."""


@dataclass(frozen=True)
class _LinearCall:
    path: str
    features: Tensor
    logits: Tensor


def trial_images(size: int) -> Tensor:
    """The same images at every call."""
    return torch.rand(TRIAL_IMAGES, 3, size, size, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def examine(module: nn.Module, size: int, given: Anatomy, class_count: int | None) -> Findings:
    """`given` has what is known of the input. `class_count` helps to choose between outputs."""
    images = trial_images(size)
    with _Sigmoids() as sigmoids:
        anatomy, output, calls = _first_pass(module, images, given)
    name, scores = _choose_scores(output, class_count)
    anatomy = replace(anatomy, output=name)
    is_plain = anatomy == Anatomy() and output.dim() == 2 and not _is_more_than_a_list(module)

    for linear in reversed(calls):
        logits = linear.logits
        if any(_equal(scores, own) for own in (logits, logits.softmax(1), logits.sigmoid())):
            layer: Any = module.get_submodule(linear.path)
            weight = layer.weight.flatten(1)
            bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias
            if not _equal(linear.features @ weight.T + bias, logits):
                break  # A subclass with a `forward` of its own, such as a cosine classifier.
            width = linear.features.shape[1]
            for is_wrapped in (False, True) if is_plain else (True,):
                split = replace(anatomy, width=width, classifier=linear.path, is_wrapped=is_wrapped)
                if _gives_features(module, split, images, linear):
                    return Findings(split, weight, bias, linear.path)
            break

    width = scores.shape[1]
    sums_to_one = width > 1 and _equal(scores.sum(1), torch.ones(TRIAL_IMAGES))
    are_sigmoids = any(_equal(scores.flatten(), one.flatten()) for one in sigmoids.outputs)
    are_probabilities = bool(scores.min() >= 0) and (sums_to_one or are_sigmoids)
    is_wrapped = are_probabilities or not (is_plain and _returns(module, images, scores))
    anatomy = replace(
        anatomy,
        width=width,
        is_wrapped=is_wrapped,
        gives_probabilities=are_probabilities,
        gives_sigmoids=are_sigmoids,
    )
    # Log-probabilities are logits too, and are kept as the network gives them.
    makers = (c.path for c in reversed(calls) if _equal(scores, c.logits.log_softmax(1)))
    return Findings(anatomy, torch.eye(width), torch.zeros(width), next(makers, None))


class _Sigmoids(TorchFunctionMode):
    """Keeps what each sigmoid gave, unless that was a feature map."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        is_sigmoid = getattr(func, "__name__", "") in ("sigmoid", "sigmoid_", "special_expit")
        if is_sigmoid and output.shape[2:].numel() == 1:
            self.outputs.append(output.clone())
        return output


def _is_more_than_a_list(module: nn.Module) -> bool:
    """Whether it is a Sequential that does more than its children, which zoo runs one by one."""
    has_code = type(module).forward is not nn.Sequential.forward or "forward" in vars(module)
    has_hooks = bool(module._forward_hooks or module._forward_pre_hooks)
    return isinstance(module, nn.Sequential) and (has_code or has_hooks)


def _first_pass(
    module: nn.Module, images: Tensor, given: Anatomy
) -> tuple[Anatomy, Any, list[_LinearCall]]:
    """Its output for colour images or else for grey ones, and its linear layers' calls."""
    paths = {part: path for path, part in module.named_modules() if path and _is_linear(part)}
    calls: list[_LinearCall] = []
    used: list[nn.Module] = []

    def record(layer: Any, inputs: tuple[Tensor, ...], logits: Tensor) -> None:
        used.append(layer)
        width = layer.weight.shape[1]
        if inputs and len(inputs[0]) == TRIAL_IMAGES and inputs[0][0].numel() == width:
            features, logits = (t.reshape(TRIAL_IMAGES, -1).clone() for t in (inputs[0], logits))
            calls.append(_LinearCall(paths[layer], features, logits))

    errors = []
    with ExitStack() as hooks:
        for layer in paths:
            hooks.enter_context(layer.register_forward_hook(record))
        for anatomy in (given, replace(given, channels="grey")):
            calls.clear()
            used.clear()
            try:
                with seeded(0, images.device), torch.no_grad():
                    output = call(module, images.clone(), anatomy)
            except Exception as error:  # It is the user's code.
                errors.append(error)
                continue
            # A layer that runs twice cannot be taken out of the network.
            once = [c for c in calls if used.count(module.get_submodule(c.path)) == 1]
            return anatomy, output, once
    height, width = given.shape or images.shape[2:]
    inputs = [part.in_channels for part in module.modules() if isinstance(part, nn.Conv2d)]
    failure = errors[1] if inputs[:1] == [1] else errors[0]
    raise ZooError(
        f"The model cannot take a batch of {TRIAL_IMAGES} images of {height} x {width} px. If it "
        "has a size of its own, give --size. If its code fixes the batch size, read that from "
        f"the input. Its error was {type(failure).__name__}: {failure}"
    ) from failure


def _choose_scores(output: Any, class_count: int | None) -> tuple[str, Tensor]:
    """Of several outputs: `logits`, or else one with a score for each class, or the narrowest."""
    found = output_tensors(output, TRIAL_IMAGES)
    if not found:
        shape = f" of shape {tuple(output.shape)}" if isinstance(output, Tensor) else ""
        raise ZooError(
            f"For {TRIAL_IMAGES} images the model returns a {type(output).__name__}{shape}, with "
            "no (images, classes) logits. zoo takes classifiers, not detectors or segmenters, "
            "and their code must not fix the batch size."
        )
    widths = {name: scores.shape[1] for name, scores in found.items()}
    name = min(found, key=lambda n: (n != "logits", widths[n] != class_count, widths[n]))
    if len(found) > 1 and name != "logits":
        listed = ", ".join(f"'{other}' of {width}" for other, width in widths.items())
        note(f"The model has several outputs: {listed} scores. Taking '{name}' for the classes.")
    return name, found[name]


def _gives_features(
    module: nn.Module, anatomy: Anatomy, images: Tensor, linear: _LinearCall
) -> bool:
    """Whether the body returns this layer's input once the layer is taken out."""
    layer = module.get_submodule(linear.path)
    body = make_body(module, anatomy)
    try:
        if not anatomy.is_wrapped:
            return _returns(body, images, linear.features)
        with seeded(0, images.device), torch.no_grad():
            return _equal(body(images.clone()), linear.features)
    except Exception:  # The network may read the layer's attributes.
        return False
    finally:
        replace_part(module, linear.path, layer)


def _returns(module: nn.Module, images: Tensor, expected: Tensor) -> bool:
    """It is tried on one image, whose axis a `squeeze()` would drop."""
    try:
        return _equal(module(images[:1].clone()), expected[:1], tolerance=1e-2)
    except Exception:  # What follows a layer may need that layer's shape or attributes.
        return False


def _is_linear(part: nn.Module) -> bool:
    if isinstance(part, nn.Conv2d):
        return part.kernel_size == (1, 1) and part.groups == 1
    return isinstance(part, nn.Linear)


def _equal(first: Tensor, second: Tensor, tolerance: float = 1e-4) -> bool:
    if first.shape != second.shape:
        return False
    return bool((first - second).abs().max() <= tolerance * second.abs().max())
