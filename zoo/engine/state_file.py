"""An adapter's saved state. It is plain data, which loads without running any code."""

import json
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from zoo.core.contracts.method import Method
from zoo.core.errors import ZooError
from zoo.core.files import is_whole_zip, replacing, writable
from zoo.core.identity import identity
from zoo.engine.steps import implements

FORMAT = 2


def write_state(path: str | Path, method: Method, owner: str, content: dict[str, Any]) -> None:
    """`owner` is a hash of the source model and the method's class."""
    header = {"format": FORMAT, "owner": owner, "options": options_of(method)}
    with replacing(writable(path)) as file:
        torch.save(header | content, file)


def read_state(path: Path, method: Method, owner: str, device: torch.device) -> dict[str, Any]:
    """The content, in today's format, if it is whole and belongs to this model and method."""
    damaged = ZooError(f"{path} is not a whole state of an adapter.")
    if path.is_file() and not is_whole_zip(path):  # torch does not verify the checksums.
        raise damaged
    try:
        record = torch.load(path, map_location=device, weights_only=True)
        version, its_owner = record["format"], record["owner"]
    except (UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, IndexError) as error:
        raise damaged from error
    if version > FORMAT:
        raise ZooError(f"{path} has format {version}, from a newer zoo. Upgrade zoo.")
    if its_owner != owner:
        raise ZooError(f"{path} was saved with another model or method.")
    if version == 1:
        record = _from_format_1(record, method)
    for name, value in options_of(as_saved(method, record["options"])).items():
        if (saved := record["options"].get(name, value)) != value:
            raise ZooError(
                f"{path} was saved with {name}: {json.dumps(saved)}, and this adapter has "
                f"{json.dumps(value)}. Give it the same options."
            )
    return record


def as_saved(method: Method, saved: Mapping[str, object]) -> Method:
    """The method with those former defaults that a state has, where it was given no other value."""
    former = {
        field.name: value
        for field in fields(method)
        if field.name in method.former_defaults
        and getattr(method, field.name) == field.default
        and saved.get(field.name) == (value := method.former_defaults[field.name]) != field.default
    }
    return replace(method, **former) if former else method


def options_of(method: Method) -> dict[str, object]:
    """Its options as plain data."""
    return {f.name: identity(getattr(method, f.name), code=False) for f in fields(method)}


def _from_format_1(record: dict[str, Any], method: Method) -> dict[str, Any]:
    """Format 1 held all of a method's attributes, each as a pair of its kind and its content.

    The built-in methods' `state_dict` keys are the names that their attributes had then.
    """
    _, attributes = record["state"]
    _, weights = attributes.pop("model", (None, None))
    options = {f.name: attributes.pop(f.name) for f in fields(method) if f.name in attributes}
    return record | {
        "options": {name: value for name, (kind, value) in options.items() if kind == "plain"},
        "weights": weights,
        "state": _without_kinds(("dict", attributes))
        if implements(method, "state_dict")
        else attributes,
    }


def _without_kinds(captured: tuple[str, Any]) -> Any:
    kind, content = captured
    if kind in ("dict", "object"):
        return {key: _without_kinds(item) for key, item in content.items()}
    return list(map(_without_kinds, content)) if kind in ("list", "tuple") else content
