"""Keys for cached work: hashes of what determines it, never of a path."""

import ast
import hashlib
import json
from dataclasses import fields
from functools import cache
from pathlib import Path

from zoo.contracts.component import Component
from zoo.sources import syntax, with_imports

CORE_REVISION = 1
"""Raise this when a change to the core alters trained models or predictions."""


def digest(*parts: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def seed_from(*parts: object) -> int:
    """A seed that depends on these values alone."""
    return int(digest(*parts)[:15], 16)


@cache
def code_version(kind: type) -> str:
    """A hash of a plugin's code. Comments and layout do not count."""
    homes = {base.__module__ for base in kind.__mro__ if issubclass(base, Component)}
    modules = {
        module for home in homes if not home.startswith("zoo.") for module in with_imports(home)
    }
    trees = [ast.dump(tree) for module in sorted(modules) if (tree := syntax(module))]
    return digest(CORE_REVISION, trees)


def identity(value: object, *, code: bool = True) -> object:
    """A component's class and options as JSON-like values, a file standing for its content."""
    if isinstance(value, Component):
        kind: type = type(value)
        options = {f.name: identity(getattr(value, f.name), code=code) for f in fields(value)}
        return [kind.__qualname__, code_version(kind) if code else None, options]
    if isinstance(value, Path):
        if not value.is_file():
            return None
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if isinstance(value, list | tuple):
        return [identity(item, code=code) for item in value]
    if isinstance(value, dict):
        return {str(key): identity(item, code=code) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return value if isinstance(value, str | int | float | None) else repr(value)
