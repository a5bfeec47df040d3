"""A key for what a model's body computes."""

import inspect
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from torch import Tensor, nn

from zoo.core.contracts.model import Model
from zoo.core.identity import digest
from zoo.data.tensor_files import tensors_checksum


def body_digest(model: Model) -> str:
    """A hash of the body's weights, settings and code, and of the normalisation and precision."""
    tensors: dict[str, Tensor] = {"mean": model.mean, "std": model.std}
    tensors |= {f"body.{name}": tensor for name, tensor in model.body.state_dict().items()}
    tensors |= {f"body.{name}": tensor for name, tensor in model.body.named_buffers()}
    modules = dict(model.body.named_modules())
    settings = {name: (type(part).__name__, _settings(part)) for name, part in modules.items()}
    code = sorted(map(_code_checksum, {type(part) for part in modules.values()}))
    # A CRC of the weights takes a quarter of SHA-256's time.
    return digest(tensors_checksum(tensors), settings, code, model.backbone.precision)


def _settings(module: nn.Module) -> dict[str, str]:
    """Its public attributes that are plain values, such as a stride or a threshold."""
    return {
        name: repr(value)
        for name, value in vars(module).items()
        if not name.startswith("_") and name != "training" and _is_plain(value)
    }


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _code_checksum(kind: type[nn.Module]) -> int:
    """Of its `forward` as it runs, and of the file that defines it, where there is one."""
    code = getattr(inspect.unwrap(kind.forward), "__code__", None)
    if code is None:
        return 0
    checksum = crc32(
        code.co_code + repr([*filter(_is_plain, code.co_consts), code.co_names]).encode()
    )
    with suppress(OSError):
        checksum = crc32(Path(code.co_filename).read_bytes(), checksum)
    return checksum
