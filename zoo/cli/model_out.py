"""Where a command puts the model that it makes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.errors import ZooError
from zoo.files import writable
from zoo.terminal import printable, say

if TYPE_CHECKING:
    from zoo.contracts.model import Model

Native = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="Also write weights that your own class loads: a state dict or, for transformers, "
        "a folder.",
    ),
]


class Destination:
    """Checked before the work begins."""

    def __init__(
        self, out: Path, *inputs: str | Path | None, onnx: bool, native: Path | None = None
    ) -> None:
        from zoo.weights.onnx import require_onnx

        if out.suffix.lower() == ".onnx":
            raise ZooError(
                "--out names the safetensors file. Add --onnx for an ONNX file beside it."
            )
        self.path = writable(out, *inputs)
        self.onnx = writable(self.path.with_suffix(".onnx"), *inputs) if onnx else None
        self.native, self._inputs = native, inputs
        if native and native.expanduser().resolve() in (
            self.path.resolve(),
            self.onnx and self.onnx.resolve(),
        ):
            raise ZooError(f"--native and --out both name {native}. Give each a path of its own.")
        if onnx:
            require_onnx()

    def check(self, model: Model) -> None:
        """Refuse a model that cannot be written in these forms."""
        from zoo.weights.native import native_path

        if self.native:
            self.native = native_path(model, self.native, *self._inputs)

    def write(self, model: Model, *, quiet: bool = False) -> None:
        """Save the model, and say where: on stderr if `quiet`, which keeps stdout for JSON."""
        from zoo.weights.file import save
        from zoo.weights.native import save_native
        from zoo.weights.onnx import save_onnx

        show = say if quiet else print
        save(model, self.path)
        show(printable(f"Model: {self.path}"))
        if self.onnx:
            save_onnx(model, self.onnx)
            show(printable(f"ONNX:  {self.onnx}"))
        if self.native:
            self.check(model)
            save_native(model, self.native)
            show(printable(f"Native weights: {self.native}"))
