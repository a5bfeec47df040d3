"""The code of a recipe's trained backbone, which only a person can name: `--model net.py:build`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from zoo.core import source_code
from zoo.core.contracts.backbone import ModelCode
from zoo.core.errors import ZooError
from zoo.core.identity import module_version
from zoo.core.plugin_files import forget

MODULE = f"{source_code.FILE_PREFIX}model"

_supplied: list[ModelCode] = []


def supplied() -> ModelCode | None:
    """The code that the running command was given. Workers are sent its name."""
    return _supplied[-1] if _supplied else None


@contextmanager
def model_code(name: str | None) -> Iterator[None]:
    """Supply this code to the recipes that are planned until the block ends. It is not yet run."""
    with ExitStack() as stack:
        if name is not None:
            _supplied.append(_read(str(name), stack))
            stack.callback(_supplied.pop)
        yield


def _read(name: str, stack: ExitStack) -> ModelCode:
    file, _, function = name.rpartition(":")
    if not file.endswith(".py") or not function:
        raise ZooError(
            f"--model takes a Python file and its function or class, as in net.py:build, and not "
            f"'{name}'. A model with a name goes into the recipe: backbone.model=NAME."
        )
    path = Path(file).expanduser().resolve()
    spec = spec_from_file_location(MODULE, path)
    if spec is None or not path.is_file():
        raise ZooError(f"{file} is no file.")
    # With an empty module in its place, its imports are followed as a plugin file's are.
    source_code.clear_caches()
    sys.modules[MODULE] = module_from_spec(spec)
    stack.callback(sys.modules.pop, MODULE, None)
    sys.path.append(str(path.parent))
    stack.callback(sys.path.remove, str(path.parent))
    try:
        version = module_version(MODULE)
    except (SyntaxError, ValueError) as error:
        raise ZooError(f"{file}, or a file that it imports, is no Python: {error}") from error
    stack.callback(forget, MODULE, set(sys.modules))
    return ModelCode(f"{path}:{function}", f"{version}:{function}")
