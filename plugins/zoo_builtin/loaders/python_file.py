"""A network that a function or class in the user's own file makes."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

from torch import nn

from zoo import LoadedModel, Loader, ModelRequest, ZooError


class PythonFileLoader(Loader):
    """What a function or class of yours returns when called with no arguments: net.py:build."""

    runs_code = True
    example_name = f"{Path(__file__).parent / 'examples' / 'net.py'}:build"

    def recognises(self, name: str) -> bool:
        return name.endswith(".py") or name.rpartition(":")[0].endswith(".py")

    def load(self, request: ModelRequest) -> LoadedModel:
        file, _, attribute = request.name.rpartition(":")
        if request.name.endswith(".py") or not attribute:
            file = request.name.removesuffix(":")
            raise ZooError(f"Name the function or class that makes the network: {file}:build, say.")
        if not (path := Path(file).expanduser()).is_file():
            raise ZooError(f"{path} is no file.")
        module = _call(path, attribute)
        if not isinstance(module, nn.Module):
            raise ZooError(f"{request.name} returns a {type(module).__name__}, not an nn.Module.")
        # A timm model knows what its architecture was published with.
        published = getattr(module, "pretrained_cfg", None) or {}
        return LoadedModel(
            module=module,
            shape=tuple(published["input_size"][1:]) if "input_size" in published else None,
            mean=published.get("mean"),
            std=published.get("std"),
            nested_layers=False,
        )


def _call(path: Path, attribute: str) -> object:
    """Run the file as an import would, with its folder on the path, and call this of its names."""
    # Not under its own name, which may be that of an installed module.
    script = ModuleType(f"zoo_model_{path.stem}")
    script.__file__, sys.modules[script.__name__] = str(path), script
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):  # stdout is for results.
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(script))
            if callable(make := vars(script).get(attribute)):
                return make if isinstance(make, nn.Module) else make()
    except (Exception, SystemExit) as error:
        raise ZooError(f"{path}:{attribute} failed with {type(error).__name__}: {error}") from error
    own = [n for n, v in vars(script).items() if getattr(v, "__module__", "") == script.__name__]
    raise ZooError(f"{path} has no function or class '{attribute}'. It has: {', '.join(own)}.")
