"""Load a checkpoint into an architecture that training changed in the usual ways.

Those are another number of classes, a replaced classifier, one input channel and another size.
"""

import re
from collections.abc import Mapping
from math import isqrt

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.nn.parameter import is_lazy

from zoo.core.errors import ZooError
from zoo.core.progress import note
from zoo.models.foreign.checkpoint import Checkpoint

NOT_WEIGHTS = re.compile(
    r"^\w*(loss|criterion|metric)\w*\.|(^|\.)(n_averaged|total_ops|total_params)$"
)
"""What a loss, a weight average or a profiler leaves in a state dict."""
CLASSIFIERS = re.compile(r"aux|head|classifier", re.IGNORECASE)
"""The paths of auxiliary and distillation classifiers, which a network has beside its last."""
POSITIONS = re.compile(r"pos(ition)?_embed")
MOST_SPECIAL_TOKENS = 8
"""Class, distillation and register tokens, which precede the patches."""


def fit_checkpoint(
    module: nn.Module, checkpoint: Checkpoint, name: str, *, resized: bool, needs_classifier: bool
) -> dict[str, str]:
    """Load the weights in place. Returns the checkpoint's keys for those that it calls otherwise.

    If `resized`, the user gave a size, and position embeddings are resampled to it.
    """
    own, last = module.state_dict(), list(_weight_layers(module))[-1:]
    optional = [key for key in own if key.endswith("num_batches_tracked")]
    classifier = [key for key in own if key.rpartition(".")[0] in last]
    needed = [key for key in own if key not in optional and key not in classifier]
    state = checkpoint.state_dict(needed or classifier, name)
    state = {
        key: tensor for key, tensor in state.items() if key in own or not NOT_WEIGHTS.search(key)
    }

    renamed: dict[str, str] = {}
    if classifier and not any(key in state for key in classifier):
        if needs_classifier:
            renamed = _find_classifier(last[0], state, own, f"{checkpoint.path}", name)
            state = {key: t for key, t in state.items() if key not in renamed.values()} | {
                key: state[theirs] for key, theirs in renamed.items()
            }
        else:  # Whatever head it was trained with is not wanted.
            body = {key.partition(".")[0] for key in needed}
            state = {key: t for key, t in state.items() if key.partition(".")[0] in body}
            state |= {key: own[key] for key in classifier}
    if last and f"{last[0]}.weight" in state and f"{last[0]}.bias" not in state:
        module.get_submodule(last[0]).register_parameter("bias", None)
    if resized:
        state |= _resampled_positions(state, own)
    resize_layers(module, state)
    try:
        module.load_state_dict({key: own[key] for key in optional} | state)
    except RuntimeError as error:
        detail = " ".join(str(error).splitlines()[1].split())
        advice = " If it was trained at another size, give --size." if "size mis" in detail else ""
        raise ZooError(f"{checkpoint.path} does not fit {name}. {detail:.300}{advice}") from error
    return renamed


def resize_layers(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Give the classifiers as many outputs as `state` has, and a convolution of RGB one input."""
    layers = _weight_layers(module)
    for path, layer in layers.items():
        if is_lazy(layer.weight):  # It takes its shape from the weights.
            continue
        theirs, own = state.get(f"{path}.weight"), layer.weight.shape
        if theirs is None or theirs.shape == own:
            continue
        is_classifier = path == list(layers)[-1] or CLASSIFIERS.search(path)
        if is_classifier and theirs.shape[1:] == own[1:]:
            outputs = "out_features" if isinstance(layer, nn.Linear) else "out_channels"
            setattr(layer, outputs, len(theirs))
            if layer.bias is not None:
                layer.bias = nn.Parameter(torch.zeros(len(theirs)))
        elif isinstance(layer, nn.Conv2d) and own[1] == 3 and theirs.shape == (own[0], 1, *own[2:]):
            layer.in_channels = 1
        else:
            continue
        layer.weight = nn.Parameter(torch.zeros(theirs.shape))


def _weight_layers(module: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    return {
        n: part for n, part in module.named_modules() if isinstance(part, nn.Linear | nn.Conv2d)
    }


def _find_classifier(
    path: str, state: Mapping[str, Tensor], own: Mapping[str, Tensor], file: str, name: str
) -> dict[str, str]:
    """The keys of the linear layer that replaced this one, as in `Sequential(Dropout, Linear)`."""
    left_over = [key for key in state if key not in own]
    layers = list(dict.fromkeys(key.rpartition(".")[0] for key in left_over))
    if not layers:
        raise ZooError(
            f"{file} has no classifier ('{path}.weight'). Give your own class, as net.py:build, or "
            f"fit a head with: zoo train DIR --backbone {name} --weights {file} --frozen"
        )
    if len(layers) > 1 or f"{layers[0]}.weight" not in state:
        raise ZooError(
            f"In {file}, several layers ({', '.join(layers[:6])}) take the place of '{path}', and "
            "weights do not say what lies between them. Give your own class, as net.py:build."
        )
    note(f"Taking the layer '{layers[0]}' of {file} for '{path}', with at most dropout before it.")
    return {f"{path}.{key.rpartition('.')[2]}": key for key in left_over}


def _resampled_positions(
    state: Mapping[str, Tensor], own: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The (1, tokens, width) position embeddings of another square grid, resized bicubically."""
    resampled = {}
    for key in filter(POSITIONS.search, state.keys() & own.keys()):
        theirs, wanted = state[key].float(), own[key]
        if theirs.dim() != 3 or wanted.dim() != 3 or theirs.shape[1] == wanted.shape[1]:
            continue
        for special in range(min(MOST_SPECIAL_TOKENS, theirs.shape[1], wanted.shape[1])):
            old, new = (isqrt(tensor.shape[1] - special) for tensor in (theirs, wanted))
            if (old**2 + special, new**2 + special) == (theirs.shape[1], wanted.shape[1]):
                grid = theirs[:, special:].unflatten(1, (old, old)).movedim(3, 1)
                grid = interpolate(grid, (new, new), mode="bicubic", antialias=True)
                resampled[key] = torch.cat([theirs[:, :special], grid.flatten(2).mT], 1)
                note(f"Resampling '{key}' from {old} x {old} patches to {new} x {new}, for --size.")
                break
    return resampled
