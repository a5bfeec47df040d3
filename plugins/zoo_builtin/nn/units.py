"""Find a model's units, the channels of convolutions and the neurons of linear layers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from zoo import Model
from zoo_builtin.nn.norms import BatchNorm
from zoo_builtin.nn.portable import without_autocast

ACTIVATIONS = ("relu", "gelu", "silu", "elu", "swish", "mish", "tanh", "sigmoid")


@dataclass(eq=False)
class UnitLayer:
    """One convolution or linear layer, with the normalisation and activation that follow it."""

    weights: nn.Conv2d | nn.Linear
    parents: list[str]
    """The nearest layers upstream, of which a residual connection makes several."""
    norm: nn.Module | None = None
    activation: nn.Module | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.weights.weight)

    def parameters(self) -> list[Tensor]:
        """The units' own parameters. The first axis of each is the unit."""
        norm = self.norm.parameters(recurse=False) if self.norm else ()
        return [*self.weights.parameters(recurse=False), *norm]

    def samples(self, output: Tensor) -> Tensor:
        """An output as (samples, units): each position of a feature map is one sample."""
        is_map = isinstance(self.weights, nn.Conv2d)
        return (output.movedim(1, -1) if is_map else output).reshape(-1, len(self))


Units = dict[str, UnitLayer]
"""By module name, in the order in which they run."""


def units_of(model: Model) -> Units:
    """The units of a zoo model."""
    return trace(model, torch.zeros(2, 3, model.size, model.size, device=model.device))


def trace(model: nn.Module, example: Tensor) -> Units:
    """Run a model in evaluation mode once, and read its wiring from the autograd graph.

    Any forward method will do, as nothing is traced symbolically. Layers that the images never
    reach, such as those that make Swin V2's position biases, have no units.
    """
    names = {module: name for name, module in model.named_modules()}
    units: Units = {}
    made_by: dict[Any, str] = {}
    ends: dict[Any, UnitLayer] = {}

    def before(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        source = getattr(inputs[0], "grad_fn", None) if inputs else None
        if source is None and not (inputs and getattr(inputs[0], "requires_grad", False)):
            return
        if isinstance(module, nn.Conv2d | nn.Linear):
            found = _upstream(source, made_by) - {names[module]}
            units.setdefault(names[module], UnitLayer(module, [n for n in units if n in found]))
        elif (layer := ends.get(source)) is not None:
            if isinstance(module, BatchNorm | nn.GroupNorm):
                layer.norm = layer.norm or module
            elif type(module).__name__.lower().removesuffix("6").endswith(ACTIVATIONS):
                layer.activation = module

    def after(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
        owner = next(
            (n for n, layer in units.items() if module in (layer.weights, layer.norm)), None
        )
        if owner is None or not output.requires_grad:
            return output
        output = output.clone()  # A node of our own, which no later in-place step rewrites.
        made_by[output.grad_fn], ends[output.grad_fn] = owner, units[owner]
        return output

    with ExitStack() as hooks, torch.enable_grad():
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(before))
            hooks.enter_context(module.register_forward_hook(after))
        model(example.detach().clone().requires_grad_())
    return units


def _upstream(node: Any, made_by: Mapping[Any, str]) -> set[str]:
    found, seen, waiting = set(), set(), [node]
    while waiting:
        node = waiting.pop()
        if node in made_by:
            found.add(made_by[node])
        elif node is not None and node not in seen:
            seen.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return found


@contextmanager
def watching(
    units: Units, see: Callable[[str, Tensor], None], *, activated: bool, detached: bool = True
) -> Iterator[None]:
    """Call `see(name, output)` for each layer as the model runs, before or after its activation."""

    def hook_for(name: str, layer: UnitLayer) -> Callable[..., None]:
        def hook(module: nn.Module, inputs: object, output: Tensor) -> None:
            output = output.detach() if detached else output
            if activated and layer.activation is not None:
                output = layer.activation(output.clone())
            with without_autocast(output):
                see(name, output.float())

        return hook

    with ExitStack() as hooks:
        for name, layer in units.items():
            tap = layer.norm or layer.weights
            hooks.enter_context(tap.register_forward_hook(hook_for(name, layer)))
        yield
