"""Keys for cached work: hashes of what determines it, never of a path."""

import ast
import hashlib
import json
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from pathlib import Path

from zoo.core.contracts.backbone import ModelCode
from zoo.core.contracts.component import Component
from zoo.core.source_code import CORE, core_module_defining, core_modules_used, syntax, with_imports

RESULT_MAKERS = ("run_cell", "cached_report")
"""The core's functions whose results are stored. The modules that they import, however indirectly,
decode, train, calibrate and predict. The commands, reports and server are not among them."""
LARGE_FILE_BYTES = 2**23


def digest(*parts: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def seed_from(*parts: object) -> int:
    """A seed that depends on these values alone."""
    return int(digest(*parts)[:15], 16)


@cache
def code_version(kind: type) -> str:
    """A hash of a plugin's code, and of the core's that can determine its results.

    Comments, docstrings and layout do not count.
    """
    homes = {base.__module__ for base in kind.__mro__ if issubclass(base, Component)}
    modules = {
        module for home in homes if not home.startswith("zoo.") for module in with_imports(home)
    }
    # Sorted by content, because the module name of a plugin file depends on its path.
    hashes = sorted(_tree_digest(tree) for module in modules if (tree := syntax(module)))
    core = _result_modules() | core_modules_used(modules)
    return digest(sorted(_core_digest(tree) for module in core if (tree := syntax(module))), hashes)


def module_version(module: str) -> str:
    """A hash of a file's code, and of its own code that it imports."""
    return digest(
        sorted(_tree_digest(tree) for one in with_imports(module) if (tree := syntax(one)))
    )


@cache
def _result_modules() -> set[str]:
    return {module for name in RESULT_MAKERS for module in with_imports(core_module_defining(name))}


@cache
def _core_digest(tree: ast.Module) -> str:
    """Imports from the core do not count, so that its files can move."""
    return digest(_canonical(tree, _imports_the_core))


def _imports_the_core(node: object) -> bool:
    return isinstance(node, ast.ImportFrom) and (
        node.level > 0 or (node.module or "").partition(".")[0] == CORE
    )


@cache
def _tree_digest(tree: ast.Module) -> str:
    return digest(_canonical(tree))


def _canonical(node: object, ignored: Callable[[object], bool] = lambda node: False) -> object:
    """A syntax tree as JSON-like values, which unlike `ast.dump` are the same in every Python.

    Empty fields are left out, because new versions add some: 3.12 added `type_params`.
    """
    if isinstance(node, ast.JoinedStr):  # Some versions pad an f-string with empty parts.
        parts = [p for p in node.values if not (isinstance(p, ast.Constant) and p.value == "")]
        return ["JoinedStr", _canonical(parts)]
    if isinstance(node, ast.AST):
        children = {name: _canonical(child, ignored) for name, child in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in children.items() if v not in (None, [])}]
    if isinstance(node, list):
        kept = (child for child in node if not (_does_nothing(child) or ignored(child)))
        return [_canonical(child, ignored) for child in kept]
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
    if isinstance(value, ModelCode):
        return value.version if code else None
    if isinstance(value, Path):
        return _file_digest(value) if value.is_file() else None
    if isinstance(value, list | tuple):
        return [identity(item, code=code) for item in value]
    if isinstance(value, dict):
        return {str(key): identity(item, code=code) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return value if isinstance(value, str | int | float | None) else repr(value)
