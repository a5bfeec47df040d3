"""Tie a reference to the model that it describes, and store it in the model file."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat
from torch import Tensor

from zoo.core.contracts.model import Model
from zoo.core.contracts.reference import Reference
from zoo.core.identity import digest
from zoo.core.progress import note
from zoo.data.tensor_files import tensors_checksum

PREFIX = "reference|"
"""Begins the names of its tensors in the file: `reference|taught`, and `reference|PART|KEY`."""

_Share = Annotated[float, Field(ge=0, le=1)]


class _Facts(BaseModel):
    """The fields of a reference that are stored as JSON."""

    written_by: Literal["train", "adapt", "export"]
    fitted_by: tuple[str, ...]
    labels_are_answers: bool
    class_counts: tuple[NonNegativeInt, ...]
    accuracy: tuple[_Share, _Share, _Share] | None
    is_measured: bool
    scene_limit: PositiveFloat | None
    model_checksum: str


def model_checksum(model: Model) -> str:
    """Of all that decides what it makes of an image. The names of its classes do not."""
    crop = model.crop and float(model.crop)
    preprocessing = model.size, model.shape, crop, model.crop_mode, model.interpolation
    return digest(tensors_checksum(model.state_dict()), preprocessing)


def describes(reference: Reference, model: Model) -> bool:
    """Whether it was made for this very model."""
    return bool(reference.model_checksum) and reference.model_checksum == model_checksum(model)


def current_reference(model: Model) -> Reference | None:
    """The model's reference or, if the model has changed since, only its history."""
    reference = model.reference
    if reference is None or not reference.model_checksum or describes(reference, model):
        return reference
    note("The model's weights, outputs or preprocessing have changed, so its reference is dropped.")
    return reference.history()


def facts_of(reference: Reference) -> dict[str, Any]:
    """All but its tensors."""
    stored = _Facts.model_fields
    return {f.name: getattr(reference, f.name) for f in fields(reference) if f.name in stored}


def tensors_of(reference: Reference) -> dict[str, Tensor]:
    """Under their names in the file."""
    return {f"{PREFIX}taught": reference.taught} | {
        f"{PREFIX}{name}|{key}": tensor
        for name, part in reference.parts.items()
        for key, tensor in part.items()
    }


def take_reference(facts: Mapping[str, Any], tensors: dict[str, Tensor]) -> Reference:
    """The inverse of those two. It takes its tensors out of the file's, leaving the weights."""
    taught, parts = tensors.pop(f"{PREFIX}taught"), dict[str, dict[str, Tensor]]()
    for stored in [name for name in tensors if name.startswith(PREFIX)]:
        _, name, key = stored.split("|", 2)
        parts.setdefault(name, {})[key] = tensors.pop(stored)
    return Reference(**dict(_Facts.model_validate(facts)), taught=taught, parts=parts)
