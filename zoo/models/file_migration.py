"""Open a model file of format 1. Later formats have only added what a file may lack."""

from typing import Any

from torch import Tensor, nn

from zoo.models.foreign.body import Anatomy
from zoo.models.foreign.external import Origin


def origin_of_format_1(
    record: dict[str, Any], tensors: dict[str, Tensor], module: nn.Module
) -> Origin:
    """The `origin` that it lacks. It renames the tensors in place, as they are named today."""
    if not hasattr(module, "module"):
        for name in list(tensors):  # Format 1 kept DataParallel around a module.
            if name.startswith("body.module."):
                tensors[name.replace("body.module.", "body.", 1)] = tensors.pop(name)
    # It took out a module's last linear layer, if that made the logits.
    width = tensors["heads.class.weight"].shape[1]
    linears = [(n, part) for n, part in module.named_modules() if isinstance(part, nn.Linear)]
    for path, layer in linears[-1:]:
        if not any(name.startswith(f"body.{path}.") for name in tensors):
            return Origin(
                anatomy=Anatomy(width=width, classifier=path),
                last_linear=path,
                classifier_shapes={n: tuple(t.shape) for n, t in layer.state_dict().items()},
                classes=record["classes"]["class"],
            )
    return Origin(anatomy=Anatomy(width=width))
