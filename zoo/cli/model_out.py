"""Where a command puts the model that it makes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.errors import ZooError
from zoo.files import writable
from zoo.terminal import printable

if TYPE_CHECKING:
    from zoo.contracts.model import Model


class Destination:
    """Checked before the work begins."""

    def __init__(self, out: Path, *inputs: str | Path | None, onnx: bool) -> None:
        from zoo.weights.onnx import require_onnx

        if out.suffix.lower() == ".onnx":
            raise ZooError(
                "--out names the safetensors file. Add --onnx for an ONNX file beside it."
            )
        self.path = writable(out, *inputs)
        self.onnx = writable(self.path.with_suffix(".onnx"), *inputs) if onnx else None
        if onnx:
            require_onnx()

    def write(self, model: Model) -> None:
        """Save the model, and say where."""
        from zoo.weights.file import save
        from zoo.weights.onnx import save_onnx

        save(model, self.path)
        print(printable(f"Model: {self.path}"))
        if self.onnx:
            save_onnx(model, self.onnx)
            print(printable(f"ONNX:  {self.onnx}"))
