"""An adapter's saved state. It is plain data, which loads without running any code."""

import json
from dataclasses import fields
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from zoo.core.contracts.method import Method
from zoo.core.errors import ZooError
from zoo.core.files import is_whole_zip, replacing, writable
from zoo.core.identity import identity
from zoo.engine.state_migration import as_saved, migrated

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
    record = migrated(record, method)
    for name, value in options_of(as_saved(method, record["options"])).items():
        if (saved := record["options"].get(name, value)) != value:
            raise ZooError(
                f"{path} was saved with {name}: {json.dumps(saved)}, and this adapter has "
                f"{json.dumps(value)}. Give it the same options."
            )
    return record


def options_of(method: Method) -> dict[str, object]:
    """Its options as plain data."""
    return {f.name: identity(getattr(method, f.name), code=False) for f in fields(method)}
