"""Name a model's outputs, or keep only some of them."""

import re
from collections import Counter
from collections.abc import Sequence

from torch import nn

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError, suggestion
from zoo.models.foreign.external import External, update_origin


def are_placeholders(names: Sequence[str]) -> bool:
    """Whether they only number the outputs, as transformers' `LABEL_0` does too."""
    return all(re.fullmatch(rf"(LABEL_)?{place}", name) for place, name in enumerate(names))


def is_unnamed(model: Model) -> bool:
    """Whether nothing has yet said what its outputs are."""
    return "classes" in model.unverified


def has_foreign_head(model: Model) -> bool:
    """Whether its outputs got their names after training, so that these may be misplaced."""
    return isinstance(model.backbone, External) and model.backbone.origin.classes is not None


def apply_classes(model: Model, names: Sequence[str]) -> None:
    """Keep the outputs that have these names, in this order; or else give the outputs these."""
    own = model.classes["class"]
    outputs = (
        _outputs_if_clear(model, names) if len(names) == len(own) else model.outputs_for(names)
    )
    is_reordering = None not in outputs and len(set(outputs)) == len(own) and not is_unnamed(model)
    if len(names) == len(own) and not is_reordering:
        moved = [n for place, n in enumerate(names) if outputs[place] not in (None, place)]
        # Another wording of ImageNet's classes moves a few, such as the two cranes.
        if 2 * len(moved) >= len(names) - outputs.count(None) > 0 and not is_unnamed(model):
            raise ZooError(
                f"--classes puts '{moved[0]}' in another place than the model does, but is no "
                "reordering of its classes. Keep the model's order to rename them, or its names to "
                "reorder them."
            )
        name_outputs(model, names)
    elif None in outputs and is_unnamed(model):
        raise ZooError(
            f"The model has {len(own)} outputs, but {len(names)} classes are named. "
            "List them all in the outputs' order, with --classes."
        )
    elif None in outputs:
        unknown = names[outputs.index(None)]
        close = suggestion(unknown, [*own, *model.aliases])
        raise ZooError(
            f"The model has no class '{unknown}'. --classes takes some of its names, or new names "
            f"for all its {len(own)} outputs. {close if len(close) < 200 else ''}".strip()
        )
    elif len(set(outputs)) < max(len(names), 2):
        raise ZooError("--classes must name two classes or more, and each of them once.")
    else:
        _keep_outputs(model, [place for place in outputs if place is not None])


def _outputs_if_clear(model: Model, names: Sequence[str]) -> list[int | None]:
    """In a list for all the outputs, a name that could mean two is settled by its place."""
    try:
        return model.outputs_for(names)
    except ZooError:
        exact = {name: place for place, name in enumerate(model.classes["class"])}
        return [exact.get(name) for name in names]


def name_outputs(model: Model, names: Sequence[str]) -> None:
    """Give every output a new name."""
    new = dict(zip(model.classes["class"], distinct(names), strict=True))
    model.classes, model.aliases = model.classes | {"class": distinct(names)}, {}
    _mark_named(model)
    if isinstance(model.backbone, External) and (own := model.backbone.origin.classes):
        update_origin(model, classes=[new.get(name, name) for name in own])


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with its output's number after any that is repeated."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} {place}" for place, name in enumerate(names)]


def _keep_outputs(model: Model, outputs: list[int]) -> None:
    last = list(model.heads["class"].modules())[-1]
    if not isinstance(last, nn.Linear):
        raise ZooError("--classes cannot keep some outputs of a head that ends in no linear layer.")
    for name, parameter in list(last.named_parameters()):
        setattr(last, name, nn.Parameter(parameter[outputs]))
    last.out_features = len(outputs)
    kept = model.classes["class"] = [model.classes["class"][place] for place in outputs]
    model.aliases = {alias: name for alias, name in model.aliases.items() if name in kept}
    _mark_named(model)


def _mark_named(model: Model) -> None:
    model.unverified = {part: how for part, how in model.unverified.items() if part != "classes"}
