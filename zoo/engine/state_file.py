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

FORMAT = 3


def write_state(path: str | Path, owner: str, streams: dict[str, dict[str, Any]]) -> None:
    """`owner` is a hash of the source model and the method's class. `streams` are by name."""
    with replacing(writable(path)) as file:
        torch.save({"format": FORMAT, "owner": owner, "streams": streams}, file)


def read_state(
    path: Path, method: Method, owner: str, device: torch.device
) -> dict[str, dict[str, Any]]:
    """The streams, in today's format, if it is whole and belongs to this model and method."""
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
    saved = record["streams"] if version >= 3 else {"": record}
    streams = {name: migrated(own | {"format": version}, method) for name, own in saved.items()}
    for stream in streams.values():
        _require_same_options(path, stream, method)
    return streams if version >= 3 else {"": _with_todays_watch(streams[""])}


def _with_todays_watch(record: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept fields of the status beside its alarm, and format 1 had neither."""
    old = record["watch"] or {"alarm": None, "facts": {}}
    facts = old["facts"]
    estimated = [facts.get(name) for name in ("accuracy", "low", "high")]
    watch = {
        "images": facts.get("images", 0),
        "unseen": 0,
        "alarm": old["alarm"],
        "estimated": None if None in estimated else estimated,
        "cannot_tell": None,
        "unfamiliar": facts.get("unfamiliar"),
    }
    return record | {"action": facts.get("action", "nothing"), "watch": watch}


def _require_same_options(path: Path, record: dict[str, Any], method: Method) -> None:
    for name, value in options_of(as_saved(method, record["options"])).items():
        if (saved := record["options"].get(name, value)) != value:
            raise ZooError(
                f"{path} was saved with {name}: {json.dumps(saved)}, and this adapter has "
                f"{json.dumps(value)}. Give it the same options."
            )


def options_of(method: Method) -> dict[str, object]:
    """Its options as plain data."""
    return {f.name: identity(getattr(method, f.name), code=False) for f in fields(method)}
