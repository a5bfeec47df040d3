"""Bring an adapter's state that an earlier zoo, or an earlier method, saved up to date."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from zoo.core.contracts.method import Method
from zoo.engine.steps import implements

KINDS = ("state_dict", "parameter", "tensor", "array", "list", "tuple", "dict", "plain", "object")
"""With which the default `state_dict` marks each value."""


def migrated(record: dict[str, Any], method: Method) -> dict[str, Any]:
    """The record in today's format, with a state that this method's `load_state_dict` takes."""
    if record["format"] == 1:
        record = _from_format_1(record, method)
    state = record["state"]
    if implements(method, "state_dict") and all(map(_is_captured, state.values())):
        # The default `state_dict` wrote it, before the method had its own.
        record = record | {"state": _without_kinds(("dict", state))}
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


def _from_format_1(record: dict[str, Any], method: Method) -> dict[str, Any]:
    """Format 1 had no alarm, and captured every attribute: the options and the model too."""
    _, attributes = record["state"]
    _, weights = attributes.pop("model", (None, None))
    options = {f.name: attributes.pop(f.name) for f in fields(method) if f.name in attributes}
    return record | {
        "options": {name: value for name, (kind, value) in options.items() if kind == "plain"},
        "weights": weights,
        "state": attributes,
        "watch": None,
    }


def _is_captured(value: object) -> bool:
    match value:
        case tuple((str(kind), _)):
            return kind in KINDS
    return False


def _without_kinds(captured: tuple[str, Any]) -> Any:
    kind, content = captured
    if kind in ("dict", "object"):
        return {key: _without_kinds(item) for key, item in content.items()}
    return list(map(_without_kinds, content)) if kind in ("list", "tuple") else content
