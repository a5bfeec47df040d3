"""Try on a body what zoo relies on. Repair what can be repaired, and refuse the rest.

zoo copies a model for each method, caches each image's features, and batches images as they come.
So a copy must run its own weights, and an image's features must depend on that image alone.
Gradients are wanted too, but a body without them still serves the methods that take no steps.
"""

import pickle
import random
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from zoo.core.errors import ZooError
from zoo.core.progress import note
from zoo.models.foreign.copying import copy_module, is_awkward, make_copyable
from zoo.models.foreign.repairs import Repair, repair_forward

TOLERANCE = 2e-4
"""Of the features' length. Rounding in float32 moves them by about a hundredth of that."""
DRAWS = 30
"""A body that draws random numbers runs this often. A coin flip may well repeat itself once."""
RULE = "An image's answer must depend on that image alone"


def make_reliable(body: nn.Module, size: int) -> frozenset[str]:
    """Repair the body in place, or raise with the cause. A sound one costs five images' passes.

    Returns the names of the parameters that no gradient reaches even so.
    """
    _require_running_statistics(body)
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        images = _unlike_images(size)
        repairs = _repairs_for_answers(body, images)
        gradients = _with_most_gradients(body, images[-1:], repairs)
    if "dropout" in repairs:
        note("The model applies dropout even in evaluation mode. zoo turns that off.")
    if is_awkward(body) or gradients.leaves_computed_tensors:
        make_copyable(body)
    if gradients.repairs:
        repair_forward(body, gradients.repairs)
    return gradients.unreached


def _unlike_images(size: int) -> Tensor:
    """Three in [0, 1] that differ in colour and contrast, so that mixing them shows."""
    noise = torch.rand(3, 3, size, size, generator=torch.Generator().manual_seed(0))
    ramp = torch.linspace(0, 1, size)
    colour = torch.tensor([0.9, 0.5, 0.1]).view(3, 1, 1)
    return torch.stack([noise[0], colour + noise[1] / 10, (ramp + noise[2]) / 8])


def _trial_copy(body: nn.Module, repairs: frozenset[Repair]) -> nn.Module:
    """A repaired copy, whose parameters share the body's memory."""
    shared = {id(p): nn.Parameter(p.data, p.is_floating_point()) for p in body.parameters()}
    copy = copy_module(body, shared)
    if repairs:
        repair_forward(copy, repairs)
    return copy


def _require_running_statistics(body: nn.Module) -> None:
    for path, part in body.named_modules():
        if isinstance(part, BatchNorm) and part.running_mean is None:
            raise ZooError(
                f"{RULE}, but {_named(path, part)} keeps no running statistics, and so uses each "
                "batch's. Build it with track_running_stats=True, and pass the training images "
                "through it once in training mode."
            )


@torch.no_grad()
def _repairs_for_answers(body: nn.Module, images: Tensor) -> frozenset[Repair]:
    """The fewest repairs with which the last image gets the same features alone as in a batch."""
    choices: list[set[Repair]] = [set(), {"squeeze"}, {"dropout"}, {"dropout", "squeeze"}]
    for repairs in map(frozenset, choices):
        copy = _trial_copy(body, repairs)
        together = _features_of_batch(copy, images)
        try:
            if _repeats(copy, images[-1:], together[-1:]):
                return repairs
            failure = None
        except Exception as error:  # It is the user's code.
            failure = error
    if failure:
        raise ZooError(
            f"The model fails on a batch of one image, with {type(failure).__name__}: {failure}"
        ) from failure
    raise _dependence(copy, images)


def _repeats(copy: nn.Module, image: Tensor, features: Tensor) -> bool:
    """Whether the image alone gets these features, and not by luck."""
    for _ in range(DRAWS):
        before = _random_state()
        if not _is_close(copy(image.clone()), features):
            return False
        if _random_state() == before:
            break
    return True


def _random_state() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


def _features_of_batch(copy: nn.Module, images: Tensor) -> Tensor:
    try:
        with _UsedParameters() as used:
            features = copy(images.clone())
    except Exception as error:
        raise ZooError(
            f"The model must take any batch size, but on {len(images)} images it fails with "
            f"{type(error).__name__}: {error}"
        ) from error
    if len(features) != len(images):
        raise ZooError(
            f"The model must take any batch size, but gives {len(features)} answers for "
            f"{len(images)} images."
        )
    if not features.isfinite().all():
        damaged = (name for name, t in copy.state_dict().items() if not t.isfinite().all())
        cause = f" So is its '{name}'." if (name := next(damaged, None)) else ""
        raise ZooError(f"The model's outputs are NaN or infinite.{cause}")
    own = {id(parameter) for parameter in copy.parameters()}
    if used.ids - own and own - used.ids:
        raise ZooError(
            "A copy of the model runs weights that are not its own, and every method needs a "
            "copy. Have `forward` reach each layer through `self`, not through a global "
            "variable or a plain list."
        )
    return features


class _UsedParameters(TorchFunctionMode):
    """Collects the id of each parameter that a torch function is given."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ids.update(id(v) for v in tree_leaves((args, kwargs)) if isinstance(v, nn.Parameter))
        return func(*args, **kwargs or {})


def _dependence(copy: nn.Module, images: Tensor) -> ZooError:
    """Why an image's features vary, and in which part that begins."""
    before, first = _random_state(), _outputs(copy, images)
    is_random = _random_state() != before
    place = _first_difference(first, _outputs(copy, images))
    if is_random:
        place, cause = place or _named("", copy), "is random even in evaluation mode"
    elif place:
        cause = "changes from call to call: it keeps state"
    else:
        # Only the last image's rows are compared, between two batches that both end with it.
        other = _outputs(copy, images[[2, 2, 2]])
        rows = [{n: t[-1] for n, t in o.items() if t.shape[:1] == (3,)} for o in (first, other)]
        place = _first_difference(*rows) or _named("", copy)
        cause = (
            "depends on the rest of the batch, or on earlier calls. Look for batch statistics, "
            "or for attention or an RNN without batch_first=True"
        )
    return ZooError(f"{RULE}, but the output of {place} {cause}.")


def _outputs(copy: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """Each part's first output, in the order in which the parts finish."""
    outputs: dict[str, Tensor] = {}

    def record(path: str, part: nn.Module, inputs: Any, output: Any) -> None:
        if tensors := [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]:
            outputs.setdefault(_named(path, part), tensors[0].float().clone())

    with ExitStack() as stack:
        for path, part in copy.named_modules():
            stack.enter_context(part.register_forward_hook(partial(record, path)))
        copy(images.clone())
    return outputs


def _first_difference(first: dict[str, Tensor], second: dict[str, Tensor]) -> str | None:
    return next((n for n in first if n in second and not _is_close(first[n], second[n])), None)


@dataclass(frozen=True)
class _Gradients:
    """What a pass with gradients showed, under these repairs."""

    repairs: frozenset[Repair]
    unreached: frozenset[str]
    reaches_image: bool = False
    is_usable: bool = False
    """Whether a head can be trained on the features, as it cannot on `inference_mode`'s."""
    leaves_computed_tensors: bool = False

    @property
    def merit(self) -> tuple[bool, int, bool]:
        return self.is_usable, -len(self.unreached), self.reaches_image


def _with_most_gradients(body: nn.Module, image: Tensor, repairs: frozenset[Repair]) -> _Gradients:
    """Add only repairs that let gradients reach further."""
    best = _gradients(body, image, repairs)
    if best.unreached or not best.reaches_image:
        best = max(best, _gradients(body, image, repairs | {"no_grad"}), key=attrgetter("merit"))
    # A `detach` that gradients get past, as in a straight-through estimator, is meant.
    if not best.reaches_image:
        both = _gradients(body, image, repairs | {"no_grad", "detach"})
        best = max(best, both, key=attrgetter("merit"))
    return best


def _gradients(body: nn.Module, image: Tensor, repairs: frozenset[Repair]) -> _Gradients:
    """It follows the features' graph to its leaves, which costs no backward pass."""
    copy, image = _trial_copy(body, repairs), image.clone().requires_grad_()
    parameters = dict(copy.named_parameters())
    try:
        with torch.enable_grad():
            features = copy(image.clone())
    except Exception:  # Such as `numpy()` on a tensor that needs gradients.
        return _Gradients(repairs, frozenset(parameters))
    waiting, nodes = [features.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
    leaves = {id(node.variable) for node in nodes if hasattr(node, "variable")}
    return _Gradients(
        repairs,
        unreached=frozenset(name for name, own in parameters.items() if id(own) not in leaves),
        reaches_image=id(image) in leaves,
        is_usable=not features.is_inference(),
        leaves_computed_tensors=is_awkward(copy),
    )


def _is_close(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    first, second = first.double(), second.double()
    return first.equal(second) or bool((first - second).norm() <= TOLERANCE * second.norm())


def _named(path: str, part: nn.Module) -> str:
    path = path.removeprefix("module.")
    return "its `forward`" if path in ("", "module") else f"'{path}' ({type(part).__name__})"
