"""Give weights back in the form that their own library or class loads, without zoo.

In a state dict, outputs that `--classes` left out keep their places with a logit of -10,000, and
new classes come last. Position embeddings have the size of `--size`. A network that cannot hold the
adapted head, as when a method gave a bias to a classifier that has none, is refused. The backbone
`resnet18` fits timm's or torchvision's with `fc = Sequential(Linear(512, 1024), ReLU(),
Linear(1024, classes))`.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save as serialise
from torch import Tensor, nn

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError
from zoo.core.files import replacing, writable, write
from zoo.core.progress import note
from zoo.models.foreign.body import Wrapper
from zoo.models.foreign.external import External, Origin
from zoo.models.foreign.loaders import loader_named

RULED_OUT = -1e4
"""The logit of an output that --classes left out. It is finite in float16 too."""
ROW_NORMS = ("weight_g", "parametrizations.weight.original0")
DIRECTIONS = ("weight", "weight_v", "parametrizations.weight.original1")
"""A linear layer's keys: plain, or under either form of weight normalisation."""


def is_native_folder(model: Model) -> bool:
    """Whether its native form is a folder, and not a file. Raises if it has none."""
    origin = _origin(model)
    if origin and origin.native_form is None:
        raise ZooError(
            "This model has no native form: its library has no class for its head. zoo's own "
            "file opens with zoo.load, and --onnx writes one that needs no zoo."
        )
    return bool(origin and origin.native_form == "folder")


def _native_path(model: Model, path: str | Path) -> Path:
    """A path at which this model's native form can be written."""
    path = Path(path).expanduser()
    if not is_native_folder(model):
        return writable(path)
    if path.is_file() or (any(path.glob("*")) and not (path / "config.json").is_file()):
        raise ZooError(f"This model's native form is a folder, and {path} holds something else.")
    writable(path.absolute().parent / "draft")
    return path


def save_native(model: Model, path: str | Path) -> None:
    """Write a state dict under the network's own keys or, for transformers, a folder.

    A path that ends in `.safetensors` gets that format, and any other that of `torch.save`.
    """
    origin, path = _origin(model), _native_path(model, path)
    if not isinstance(model.neck, nn.Identity):
        raise ZooError("This model has a method's own layers, which its own class cannot load.")
    if others := [head for head in model.classes if head != "class"]:
        note(f"The native weights have the head 'class' alone, without: {', '.join(others)}.")
    state = _own_state(model, origin) if origin else model.backbone.native_state(model)
    state = {
        key: t.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, t in state.items()
    }
    if origin and origin.native_form == "folder":
        with TemporaryDirectory(dir=path.parent) as draft:
            loader = loader_named(str(origin.loader))
            loader.write_folder(Path(draft), state, origin.architecture or {}, model)
            path.mkdir(exist_ok=True)
            for written in Path(draft).iterdir():
                shutil.move(written, path / written.name)
    elif path.suffix.lower() == ".safetensors":
        write(path, serialise(state))
    else:
        with replacing(path) as file:
            torch.save(state, file)


def _origin(model: Model) -> Origin | None:
    return model.backbone.origin if isinstance(model.backbone, External) else None


def _own_state(model: Model, origin: Origin) -> dict[str, Tensor]:
    """The body's tensors, with the head back in the classifier's place."""
    module = model.body.module if isinstance(model.body, Wrapper) else model.body
    state, head = dict(module.state_dict()), model.heads["class"].state_dict()
    weight, bias = head["weight"], head["bias"]
    if origin.anatomy.classifier is None:
        identity = torch.eye(origin.anatomy.width, device=weight.device)
        if weight.shape == identity.shape and weight.equal(identity) and _is_constant(bias):
            return state
        weight, bias = _fold(module, origin, weight, bias)
    weight, bias = _own_outputs(model, origin, weight, bias)

    for key, shape in origin.classifier_shapes.items():
        if key not in ("bias", *ROW_NORMS, *DIRECTIONS):
            raise _unwritable(f"its classifier's weights are computed from '{key}'")
        values = bias if key == "bias" else weight.norm(dim=1) if key in ROW_NORMS else weight
        if key in DIRECTIONS[1:]:  # A row of zeros has no direction, and would give 0 / 0.
            values = weight.where(weight.any(1, keepdim=True), 1)
        own_key = f"{origin.last_linear}.{key}"
        state[origin.renamed.get(own_key, own_key)] = values.reshape(-1, *shape[1:])
    is_binary = len(bias) == 1
    if "bias" not in origin.classifier_shapes and (
        bias.any() if is_binary else not _is_constant(bias)
    ):
        raise _unwritable("its classifier has no bias, and the adapted one needs a bias")
    return state


def _fold(module: nn.Module, origin: Origin, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """One linear layer for a head A, d on top of log_softmax(Wx + b): AW and Ab + d.

    log_softmax subtracts the same number from every logit, which no class gains by if all the
    rows of A have the same sum.
    """
    if origin.last_linear is None or not _is_constant(weight.sum(1)):
        raise _unwritable("its logits come from no linear layer that could take the new head")
    last = module.get_submodule(origin.last_linear)
    own_weight, own_bias = last.weight, last.bias
    assert isinstance(own_weight, Tensor)
    if isinstance(own_bias, Tensor):
        bias = weight @ own_bias + bias
    return weight @ own_weight.flatten(1), bias


def _own_outputs(
    model: Model, origin: Origin, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """The head's rows, in the places that the user's class has for them."""
    names, own = model.classes["class"], origin.classes
    if own is None:
        return weight, bias
    had_one_logit = next(iter(origin.classifier_shapes.values()))[0] == 1
    if origin.native_form == "folder" and not had_one_logit:  # A folder has labels of its own.
        return weight, bias
    added = [name for name in names if name not in own]
    if added:
        note(f"With the new classes last, the native classifier has {len(own + added)} outputs.")
    places = [(own + added).index(name) for name in names]
    all_weights = weight.new_zeros(len(own + added), weight.shape[1])
    all_biases = bias.new_full((len(all_weights),), RULED_OUT)
    all_weights[places], all_biases[places] = weight, bias
    if had_one_logit and not added:
        return all_weights.diff(dim=0), all_biases.diff()
    return all_weights, all_biases


def _is_constant(values: Tensor) -> bool:
    return bool(values.max() - values.min() < 1e-5)


def _unwritable(reason: str) -> ZooError:
    return ZooError(
        f"The model's own class cannot hold these weights: {reason}. Use zoo's file, or --onnx."
    )
