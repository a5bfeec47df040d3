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
LARGE_FILE_BYTES = 2**23


def digest(*parts: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def seed_from(*parts: object) -> int:
    """A seed that depends on these values alone."""
    return int(digest(*parts)[:15], 16)


@cache
def code_version(kind: type) -> str:
    """A hash of a plugin's code. Comments, docstrings and layout do not count."""
    homes = {base.__module__ for base in kind.__mro__ if issubclass(base, Component)}
    modules = {
        module for home in homes if not home.startswith("zoo.") for module in with_imports(home)
    }
    # Sorted by content, because the module name of a plugin file depends on its path.
    hashes = sorted(_tree_digest(tree) for module in modules if (tree := syntax(module)))
    return digest(CORE_REVISION, hashes)


@cache
def _tree_digest(tree: ast.Module) -> str:
    return digest(_canonical(tree))


def _canonical(node: object) -> object:
    """A syntax tree as JSON-like values, which unlike `ast.dump` are the same in every Python.

    Empty fields are left out, because new versions add some: 3.12 added `type_params`.
    """
    if isinstance(node, ast.JoinedStr):  # Some versions pad an f-string with empty parts.
        parts = [p for p in node.values if not (isinstance(p, ast.Constant) and p.value == "")]
        return ["JoinedStr", _canonical(parts)]
    if isinstance(node, ast.AST):
        children = {name: _canonical(child) for name, child in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in children.items() if v not in (None, [])}]
    if isinstance(node, list):
        return [_canonical(child) for child in node if not _does_nothing(child)]
    return None if node is None else ascii(node)


def _does_nothing(node: object) -> bool:
    """Whether it is a docstring, of an option too, or the `pass` that stands in for one."""
    is_bare_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_bare_constant or isinstance(node, ast.Pass)


def _file_digest(path: Path) -> str:
    """A hash of its content. A run asks many times for that of a large model file."""
    stat = path.stat()
    # A small file can be rewritten within one tick of the file system's clock, so it is reread.
    hash_file = _hash_file if stat.st_size > LARGE_FILE_BYTES else _hash_file.__wrapped__
    return hash_file(path, stat.st_ino, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns)


@cache
def _hash_file(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def identity(value: object, *, code: bool = True) -> object:
    """A component's class and options as JSON-like values, a file standing for its content."""
    if isinstance(value, Component):
        kind: type = type(value)
        options = {f.name: identity(getattr(value, f.name), code=code) for f in fields(value)}
        return [kind.__qualname__, code_version(kind) if code else None, options]
    if isinstance(value, Path):
        return _file_digest(value) if value.is_file() else None
    if isinstance(value, list | tuple):
        return [identity(item, code=code) for item in value]
    if isinstance(value, dict):
        return {str(key): identity(item, code=code) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return value if isinstance(value, str | int | float | None) else repr(value)
