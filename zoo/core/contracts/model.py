"""A backbone with its heads, class names and preprocessing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from threading import get_ident
from typing import Literal

import torch
from torch import Tensor, nn

from zoo.core.class_names import find_outputs
from zoo.core.contracts.network import Builder, Network
from zoo.core.contracts.reference import Reference
from zoo.core.errors import ZooError
from zoo.core.graphs import Passes
from zoo.core.layers import child_layers, has_parameters, nested_layers
from zoo.core.stages import TRIAL_IMAGES, Stages, find_stages

Logits = dict[str, Tensor]
"""For each head, (N, outputs) scores."""
Summary = Callable[[nn.Module, Tensor], Tensor]
"""Turns a layer's input into a row of numbers for each image."""


class Model(nn.Module):
    """Classifies float (N, 3, H, W) images in [0, 1]: normalise, `body`, `neck`, `heads`."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Builder, size: int, classes: Mapping[str, Sequence[str]]) -> None:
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
        self.crop_mode = "fit"
        """How the crop is taken: `fit`, `center`, `center_floor`, `squash` or `border`."""
        self.interpolation = "bicubic"
        """The name of Pillow's filter that resizes images for it."""
        self.pixel_ranges: dict[str, tuple[float, float]] = {}
        """Black and white in `integer` and in `float` images of over 8 bits, where it knows."""
        self.shape = (size, size)
        """The height and width that the body samples from its square input."""
        self.classes = {head: list(names) for head, names in classes.items()}
        self.aliases: dict[str, str] = {}
        """Other names for the outputs of the head `class`."""
        self.unverified: dict[str, Literal["assumed", "given"]] = {}
        """Which of `classes`, `size` and `normalisation` did not come with the weights, but from
        zoo's guess or from the user. Labelled images put them to the test."""
        self.reference: Reference | None = None
        """What it knows of the data on which it is right. Copies share it."""
        self.register_buffer("mean", torch.tensor(network.mean).float().view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(network.std).float().view(-1, 1, 1))
        self.body = network.body
        self.without_gradients = network.without_gradients
        """The names of the body's parameters that no gradient reaches."""
        self._has_nested_layers = network.nested_layers
        self.channels_last, self._stages = _try_out(network, size)
        self._passes = Passes()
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
    def network(self) -> Network:
        """Its body, not copied, as a backbone would build it."""
        mean, std = (tuple(values.flatten().tolist()) for values in (self.mean, self.std))
        return Network(
            self.body,
            self.width,
            mean,
            std,
            self.channels_last,
            self._has_nested_layers,
            self.without_gradients,
        )

    @property
    def stages(self) -> list[nn.Module]:
        """The pieces of the body that run one after another."""
        if found := self._found_stages():
            return found.modules(self.body)
        return _children(self.body)

    @property
    def stage_count(self) -> int:
        """`len(stages)`, without the work of building them."""
        return len(self._found_stages() or _children(self.body))

    def _found_stages(self) -> Stages | None:
        """Those found at first, unless a method has since wrapped the body in another."""
        return self._stages if self._stages and type(self.body) is self._stages.kind else None

    @property
    def layers(self) -> dict[str, nn.Module]:
        """The parts that have parameters, from the input to the heads, by their recipe names."""
        parts = nested_layers(self.body) if self._has_nested_layers else child_layers(self.body)
        layers = [
            (f"pre_{name}" if name == self.head_name else name, part)
            for name, part in parts.items()
            if has_parameters(part)
        ]
        placed = {parameter for _, part in layers for parameter in part.parameters()}
        if loose := [parameter for parameter in self.body.parameters() if parameter not in placed]:
            # A transformer's class token and position embeddings follow its patch embedding.
            name = "other" if "embeddings" in parts else "embeddings"
            layers.insert(1, (name, nn.ParameterList(loose)))
        heads = {self.head_name: self.heads} if has_parameters(self.heads) else {}
        return dict(layers) | heads

    def outputs_for(self, names: Sequence[str], head: str = "class") -> list[int | None]:
        """Each name's output, if any. Letter case, and spaces against underscores, do not count.

        A name that could mean two outputs is a `ZooError`.
        """
        return find_outputs(names, self.classes[head], self.aliases)

    def features(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """The body's output for images; or that of `stages[start:stop]`, for their input."""
        return self._pass(x, start, stop)

    def probe(
        self, images: Tensor, layers: Sequence[str], summary: Summary
    ) -> tuple[Tensor, Tensor]:
        """The body's output, and side by side the `summary` of each of these layers' inputs.

        Unlike a hook's findings, these survive when a GPU replays the pass as one graph.
        """
        both = self._pass(images, 0, None, (tuple(layers), summary))
        return both[:, -self.width :], both[:, : -self.width]

    def _pass(
        self,
        x: Tensor,
        start: int,
        stop: int | None,
        probes: tuple[tuple[str, ...], Summary] | None = None,
    ) -> Tensor:
        found, device = self._found_stages(), self.device
        if start == 0:
            x = ((x - self.mean) / self.std).to(self.mean.dtype)
        elif not found:  # It may be cached, and a stage may overwrite its input.
            x = x.clone()
        if start == 0 or (x.dim() == 4 and not found):
            x = x.contiguous(memory_format=_layout(self.channels_last and device.type != "mps"))
        precision = self.backbone.precision
        is_mixed = precision == "bfloat16" or (precision == "auto" and _has_bfloat16(device))
        if chosen := range(self.stage_count)[start:stop]:
            run = partial(_run_stages, found=found, chosen=chosen, is_mixed=is_mixed)
            variant = chosen, found and found.starts, is_mixed, probes
            run = partial(_run_probed, run, *probes) if probes else run
            x = self._passes.run(run, self.body, x, variant)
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


def _children(body: nn.Module) -> list[nn.Module]:
    return list(body) if isinstance(body, nn.Sequential) else [body]


def _run_stages(
    body: nn.Module, x: Tensor, *, found: Stages | None, chosen: range, is_mixed: bool
) -> Tensor:
    # A pass uses each weight once, so autocast's cache would save nothing, and a graph forbids it.
    mixed = partial(torch.autocast, x.device.type, torch.bfloat16, cache_enabled=False)
    with mixed() if is_mixed else nullcontext():
        if found:
            return found.run(body, x, chosen.start, chosen.stop)
        for stage in _children(body)[chosen.start : chosen.stop]:
            x = stage(x)
        return x


def _run_probed(
    run: Callable[[nn.Module, Tensor], Tensor],
    layers: Sequence[str],
    summary: Summary,
    body: nn.Module,
    x: Tensor,
) -> Tensor:
    """The summaries and then the features, in one tensor, which is what a graph can return."""
    rows: list[Tensor] = []
    thread = get_ident()

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if get_ident() == thread:  # Other threads may run the same body meanwhile.
            rows.append(summary(layer, inputs[0]))

    with ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(body.get_submodule(name).register_forward_pre_hook(record))
        features = run(body, x)
    return torch.cat([*rows, features], 1)


def _try_out(network: Network, size: int) -> tuple[bool, Stages | None]:
    """Whether the body works channels-last, and its stages. It is left as it was."""
    body, is_sequential = network.body, isinstance(network.body, nn.Sequential)
    if is_sequential and network.channels_last is not None:
        return network.channels_last, None
    modes = {module: module.training for module in body.modules()}
    choices = (True, False) if network.channels_last is None else (network.channels_last,)
    try:
        for channels_last in choices:
            # `x.view` fails on channels-last tensors. Other errors recur when the model is used.
            with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
                layout = _layout(channels_last)
                images = torch.rand(TRIAL_IMAGES, 3, size, size).contiguous(memory_format=layout)
                _set_layout(body.eval(), layout)
                if is_sequential:
                    body(images)
                return channels_last, None if is_sequential else find_stages(body, images)
        return False, None
    finally:
        _set_layout(body, torch.contiguous_format)
        for module, is_training in modes.items():
            module.training = is_training


def _set_layout(body: nn.Module, layout: torch.memory_format) -> None:
    body.to(memory_format=layout)  # type: ignore[call-overload]


def _layout(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def _has_bfloat16(device: torch.device) -> bool:
    # bfloat16 needs no loss scaling, so no method has to know of it.
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
