"""Run a network from one of its blocks to another, whatever its `forward` does between them.

The network's own `forward` always runs, on a shallow copy in which each part is a stand-in.
Parts before the first block return blank tensors at no cost, that block gets the given input in
place of its own, and the block after the last raises its input as an exception. So no library
needs code of its own here, and the network's modules and state dict stay as they are.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import nan
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from zoo.core.layers import Stack, has_parameters, nested_parts

TRIAL_IMAGES = 2

Call = Callable[[str, nn.Module, tuple[Any, ...], dict[str, Any]], Any]
"""Answers for a part, given its path, the part itself and its arguments."""


class _Reached(Exception):
    """Ends a forward pass at a block, and carries that block's input."""


@dataclass(frozen=True)
class _Visit:
    """One call of a part, in the trial pass."""

    path: str
    layout: torch.memory_format | None
    """Of its first argument. None unless that is a float tensor with a row for each image."""
    output: Any
    """With meta tensors. None unless every tensor has a row for each image."""
    reads_tensors: bool


@dataclass(frozen=True)
class Stages:
    """Where a network can be stopped and resumed. It holds no weights, so copies share it."""

    kind: type
    """The class of the network."""
    starts: tuple[str, ...]
    """The path of the part with which each stage but the first begins."""
    visits: tuple[_Visit, ...] = field(repr=False)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __len__(self) -> int:
        return len(self.starts) + 1

    def run(self, body: nn.Module, x: Tensor, start: int, stop: int | None) -> Tensor:
        """The output of `stages[start:stop]`, for their input."""
        start, stop, _ = slice(start, stop).indices(len(self))
        if start >= stop:
            return x
        if (start, stop) == (0, len(self)):
            return body(x)
        visits = {visit.path: visit for visit in self.visits}
        first, after = (None, *self.starts, None)[start], (None, *self.starts, None)[stop]
        has_begun = first is None

        def call(path: str, part: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            nonlocal has_begun
            if path == after:
                raise _Reached(args[0])
            if path == first:
                # A copy, since x may be cached and the block may overwrite its input.
                layout = torch.contiguous_format if x.is_mps else visits[path].layout
                has_begun, args = True, (x.clone(memory_format=layout), *args[1:])
            if has_begun or visits[path].output is None:
                return part(*args, **kwargs)
            return _blank(visits[path].output, x)

        images = x if first is None else _blank(visits[""].output, x)
        try:
            return _with_stand_ins(body, set(visits), call)(images)
        except _Reached as reached:
            return reached.args[0]

    def modules(self, body: nn.Module) -> list[nn.Module]:
        """Each stage as a module, with the parameters that it uses."""
        groups: list[list[nn.Module]] = [[]]
        for visit in self.visits[1:]:
            if visit.path in self.starts:
                groups.append([])
            groups[-1].append(body.get_submodule(visit.path))
        # Parameters of no part, such as position embeddings, count as the first stage's: to
        # train them, a method then starts from the images, which is always right.
        placed = {p for parts in groups for part in parts for p in part.parameters()}
        groups[0].append(nn.ParameterList(p for p in body.parameters() if p not in placed))
        return [
            _Stage(parts, partial(self.run, body, start=place, stop=place + 1))
            for place, parts in enumerate(groups)
        ]


def find_stages(body: nn.Module, images: Tensor) -> Stages | None:
    """The stem, each block and the rest, from one pass over `TRIAL_IMAGES` images.

    None if the network has no blocks at which it can be resumed.
    """
    parts = nested_parts(body)
    visits = [_Visit("", None, _template(images), False)]

    def record(path: str, part: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layout = _layout(args[0]) if args else None
        output = part(*args, **kwargs)
        visits.append(_Visit(path, layout, _template(output), bool(_tensors((args, kwargs)))))
        return output

    around = [m for path, m in body.named_modules() if not path or _holds(path, set(parts))]
    attributes = [dict(vars(module)) for module in around]
    features = _with_stand_ins(body, set(parts), record)(images)
    for module, before in zip(around, attributes, strict=True):
        if any(value is not before.get(name) for name, value in vars(module).items()):
            return None  # A hook writes to the network itself, which a shallow copy never sees.
    paths = [visit.path for visit in visits]
    is_block = [
        isinstance(body.get_submodule(path.rpartition(".")[0]), Stack)
        and has_parameters(parts[path])
        for path in paths[1:]
    ]
    blocks = [place for place, block in enumerate(is_block, 1) if block]
    starts = []
    for place in [*blocks, blocks[-1] + 1] if blocks else []:
        if 1 < place < len(visits) and visits[place].layout and paths.count(paths[place]) == 1:
            with suppress(Exception):  # A forward may fail in any way on blank tensors.
                if _is_resumable(body, visits, place, features.shape[1:]):
                    starts.append(paths[place])
    return Stages(type(body), tuple(starts), tuple(visits)) if starts else None


def _is_resumable(body: nn.Module, visits: list[_Visit], place: int, shape: torch.Size) -> bool:
    """Whether all that follows this visit depends on the images only through its input.

    The parts before it put out NaN and those after it ones, so a connection that goes around it
    shows as NaN further on, whatever the weights are. No block has to compute anything.
    """
    for visit in visits[1:place]:
        # Such a part cannot be skipped, and would take blank tensors for data.
        must_run = visit.output is None and visit.reads_tensors
        if must_run and has_parameters(body.get_submodule(visit.path)):
            return False
    outputs = {visit.path: visit.output for visit in visits}
    one_image, later_inputs, has_begun = torch.ones(1), list[bool](), False

    def call(path: str, part: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal has_begun
        if path == visits[place].path:
            has_begun, args = True, (torch.ones_like(args[0]), *args[1:])
        if has_begun:
            later_inputs.extend(bool(t.sum().isnan()) for t in _tensors((args, kwargs)))
        if outputs[path] is None:
            return part(*args, **kwargs)
        return _blank(outputs[path], one_image, 1 if has_begun else nan)

    features = _with_stand_ins(body, set(outputs), call)(_blank(outputs[""], one_image, nan))
    return features.shape == (1, *shape) and not (any(later_inputs) or features.isnan().any())


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _has_image_rows(value: Any) -> bool:
    return isinstance(value, Tensor) and value.shape[:1] == (TRIAL_IMAGES,)


def _layout(value: Any) -> torch.memory_format | None:
    if not (_has_image_rows(value) and value.is_floating_point()):
        return None
    is_channels_last = value.dim() == 4 and value.is_contiguous(memory_format=torch.channels_last)
    return torch.channels_last if is_channels_last else torch.contiguous_format


def _template(output: Any) -> Any:
    leaves = tree_leaves(output)
    if not all(_layout(leaf) or isinstance(leaf, int | None) for leaf in leaves):
        return None
    return tree_map_only(Tensor, partial(torch.empty_like, device="meta"), output)


def _blank(template: Any, batch: Tensor, fill: float | None = None) -> Any:
    """The template's tensors with a row for each of the batch's, unset unless `fill` is given."""

    def blank(meta: Tensor) -> Tensor:
        tensor = batch.new_empty((len(batch), *meta.shape[1:]))
        return tensor if fill is None else tensor.fill_(fill)

    return tree_map_only(Tensor, blank, template)


def _holds(path: str, paths: set[str]) -> bool:
    return any(other.startswith(f"{path}.") for other in paths)


def _with_stand_ins(module: nn.Module, paths: set[str], call: Call, prefix: str = "") -> nn.Module:
    """A shallow copy, whose parts at these paths hand their calls to `call`."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), _modules=dict(module._modules))
    own = vars(module).get("forward")
    if isinstance(own, partial) and own.args and own.args[0] is module:  # A repaired `forward`.
        vars(copy)["forward"] = partial(own.func, copy, *own.args[1:], **own.keywords)
    for name, child in module._modules.items():
        path = prefix + name
        if child is not None and path in paths:
            copy._modules[name] = _StandIn(child, partial(call, path, child))  # type: ignore[assignment]
        elif child is not None and _holds(path, paths):
            copy._modules[name] = _with_stand_ins(child, paths, call, f"{path}.")
    return copy


class _StandIn:
    """Has a part's attributes, which the `forward` around it may read."""

    def __init__(self, part: nn.Module, call: Callable[..., Any]) -> None:
        self.__part, self.__call = part, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__call(args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__part, name)


class _Stage(nn.Module):
    def __init__(self, parts: list[nn.Module], run: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.parts, self._run = nn.ModuleList(parts), run

    def forward(self, x: Tensor) -> Tensor:
        return self._run(x)
