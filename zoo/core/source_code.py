"""Read the source code of a plugin, or of the core, without running it."""

import ast
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

CORE = "zoo"
FILE_PREFIX = "zoo_plugin_file_"
"""Begins the module name of a plugin that is a file, not a package."""

_find_spec = cache(find_spec)


@cache
def _locate(module: str) -> Path | None:
    top, *rest = module.split(".")
    try:
        spec = _find_spec(top)
    except ValueError:  # A script or a notebook has no spec.
        return None
    if spec is None:
        return None
    if not rest:
        return Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None
    for root in spec.submodule_search_locations or ():
        stem = Path(root, *rest)
        for path in (stem.with_suffix(".py"), stem / "__init__.py"):
            if path.is_file():
                return path
    return None


def package_folder(package: str) -> Path | None:
    """Where a package's files are. It is not imported."""
    top, *rest = package.split(".")
    spec = _find_spec(top)
    folders = (Path(root, *rest) for root in (spec and spec.submodule_search_locations) or ())
    return next((folder for folder in folders if folder.is_dir()), None)


@cache
def syntax(module: str) -> ast.Module | None:
    """The module's syntax tree, if it has Python source."""
    path = _locate(module)
    return _parse(path.read_bytes()) if path else None


@cache
def _parse(code: bytes) -> ast.Module:
    """Unchanged code keeps its tree when files are read anew, and with it its hash and imports."""
    return ast.parse(code)


@cache
def _imports(module: str) -> set[str]:
    tree, path = syntax(module), _locate(module)
    if tree is None or path is None:
        return set()
    return _imported(tree, module if path.name == "__init__.py" else module.rpartition(".")[0])


@cache
def _imported(tree: ast.Module, package: str) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names.update([base, *(f"{base}.{alias.name}" for alias in node.names)])
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == CORE:
            names.add(f"{CORE}.{node.attr}")
    return names


def _is_own(imported: str, plugin: str) -> bool:
    """Whether a module is in the plugin's package or, if the plugin is a file, beside it."""
    top = imported.partition(".")[0]
    if not plugin.startswith(FILE_PREFIX):
        return top == plugin.partition(".")[0] and _locate(imported) is not None
    home, path = _locate(plugin), _locate(imported)
    if home is None or path is None or top == CORE:
        return False
    return path == home.with_name(f"{top}.py") or path.is_relative_to(home.with_name(top))


def with_imports(module: str) -> list[str]:
    """The module and all of its own code that it imports, however indirectly."""
    found, waiting = {module}, [module]
    while waiting:
        new = {name for name in _imports(waiting.pop()) - found if _is_own(name, module)}
        found |= new
        waiting.extend(new)
    return sorted(found)


def core_modules_used(modules: Iterable[str]) -> set[str]:
    """The core's modules that these import, by a public name too, however indirectly."""
    named = {_public_homes().get(name, name) for module in modules for name in _imports(module)}
    homes = (name for name in named if _is_own(name, CORE))
    return {module for home in homes for module in with_imports(home)}


@cache
def _public_homes() -> dict[str, str]:
    """The module of each name that the core exports. They load lazily, from a list in its stub."""
    tree = ast.parse(_core_folder().joinpath("__init__.pyi").read_bytes())
    return {
        f"{CORE}.{alias.name}": f"{CORE}.{node.module}"
        for node in tree.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }


def core_module_defining(function: str) -> str:
    """The one module of the core that has a function of this name."""
    folder, line = _core_folder(), f"\ndef {function}(".encode()
    (path,) = (path for path in folder.rglob("*.py") if line in path.read_bytes())
    return ".".join((CORE, *path.relative_to(folder).with_suffix("").parts))


def _core_folder() -> Path:
    folder = package_folder(CORE)
    assert folder is not None
    return folder


def clear_caches() -> None:
    """Read every file anew from now on."""
    for cached in (_find_spec, _locate, syntax, _imports):
        cached.cache_clear()
