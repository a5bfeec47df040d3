"""Components from Python files that a person names, with nothing to install."""

import inspect
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import invalidate_caches
from importlib.metadata import EntryPoint
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from zlib import crc32

from zoo.core import registry, source_code
from zoo.core.errors import ZooError

KIND_OF_CONTRACT = {kind.title(): kind for kind in registry.KINDS} | {"Holdout": "shift"}
WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")

active: list[Path] = []
"""The files whose components are registered now. Workers are sent this list."""


@contextmanager
def plugin_files(paths: str | Path | Iterable[str | Path]) -> Iterator[None]:
    """Run these files, and register their components until the block ends."""
    with ExitStack() as stack:
        for given in [paths] if isinstance(paths, str | Path) else paths:
            path = Path(given).expanduser().resolve()
            if path.suffix != ".py" or not path.is_file():
                raise ZooError(f"The plugin {given} is no Python file. Give the path of a FILE.py.")
            if path not in active:
                _register(path, stack)
        yield


def _register(path: Path, stack: ExitStack) -> None:
    """Add the file's components, and leave on `stack` the steps that remove them."""
    name = f"{source_code.FILE_PREFIX}{crc32(bytes(path)):08x}"
    # The file may import those beside it. Last on the path, they hide no library from zoo.
    sys.path.append(str(path.parent))
    stack.callback(sys.path.remove, str(path.parent))
    stack.callback(forget, name, set(sys.modules))
    module = _execute(path, name)
    # Read the code now: an edit during the run must not change keys.
    source_code.with_imports(name)
    for entry in _entries(module, path):
        if taken := registry.matching(entry.name, entry.kind):
            raise ZooError(
                f"The class {entry.point.attr} of {path} would be the {entry.kind} "
                f"'{entry.name}', but {taken[0].package} already has one. Rename the class."
            )
        registry.from_files.append(entry)
        stack.callback(registry.from_files.remove, entry)
    active.append(path)
    stack.callback(active.remove, path)


def _execute(path: Path, name: str) -> ModuleType:
    spec = spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    invalidate_caches()
    try:
        # Not through the import system, whose bytecode cache can miss an edit within a second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f" at line {lines[-1]}" if lines else ""
        raise ZooError(
            f"The plugin {path} is broken{place}: {type(error).__name__}: {error}"
        ) from error
    return module


def forget(name: str, imported_before: set[str]) -> None:
    """Drop the file's neighbours and all that was read of them, so that a next use sees edits."""
    for module in set(source_code.with_imports(name)) - imported_before - {name}:
        sys.modules.pop(module, None)
    source_code.clear_caches()


def _entries(module: ModuleType, path: Path) -> list[registry.Entry]:
    """The components that the file itself defines, but for private and abstract base classes."""
    entries = []
    for attribute, member in vars(module).items():
        if not isinstance(member, type) or member.__module__ != module.__name__:
            continue
        # An abstract class with no subclass is a mistake, which `Entry.load` names.
        is_base = inspect.isabstract(member) and bool(type.__subclasses__(member))
        if (kind := _kind_of(member)) and not is_base and not attribute.startswith("_"):
            name = WORD_BOUNDARY.sub("_", attribute).lower()
            point = EntryPoint(name, f"{module.__name__}:{attribute}", f"zoo.{kind}s")
            entries.append(registry.Entry(kind, name, path.name, point))
    if not entries:
        contracts = ", ".join(f"zoo.{contract}" for contract in KIND_OF_CONTRACT)
        raise ZooError(f"The plugin {path} defines no subclass of any of {contracts}.")
    return entries


def _kind_of(member: type) -> str | None:
    contracts = (
        b.__name__ for b in member.__mro__ if b.__module__.startswith("zoo.core.contracts.")
    )
    return next((KIND_OF_CONTRACT[name] for name in contracts if name in KIND_OF_CONTRACT), None)
