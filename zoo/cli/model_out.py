"""Where a command puts the model that it makes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo.core.errors import ZooError
from zoo.core.files import is_stream, writable
from zoo.core.outputs import Output, OutputFolder
from zoo.core.terminal import printable, say

if TYPE_CHECKING:
    from zoo.core.contracts.model import Model

MODEL_FILES = ("*config.json", "model*.safetensors*", "pytorch_model*")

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
        self,
        out: Path,
        command: str,
        *inputs: str | Path | None,
        force: bool,
        onnx: bool,
        native: Path | None = None,
    ) -> None:
        from zoo.models.onnx import require_onnx

        if out.suffix.lower() == ".onnx":
            raise ZooError(
                "--out names the safetensors file. Add --onnx for an ONNX file beside it."
            )
        self._file = Output(out, command, *inputs, force=force)
        self._inputs = inputs
        self._onnx: Output | None = None
        self._native: Output | None = None
        self._native_path = native and native.expanduser()
        beside = self._file.path.with_suffix(".onnx")
        if onnx:
            require_onnx()
            if is_stream(self._file.path):
                raise ZooError(f"--onnx writes beside --out, and {out} is no ordinary file.")
            self._onnx = Output(beside, command, *inputs, force=force)
            Output(f"{beside}.data", command, *inputs, force=force)  # A large model's weights.
        taken = [one.path.resolve() for one in (self._file, self._onnx) if one]
        if self._native_path and self._native_path.resolve() in taken:
            raise ZooError(f"--native and --out both name {native}. Give each a path of its own.")

    def beside(self, path: Path, flag: str) -> Output:
        """Another output of the same command, which may not take the model's place."""
        taken = [one.path for one in (self._file, self._onnx) if one] + [self._native_path]
        if path.expanduser().resolve() in (one.resolve() for one in taken if one):
            raise ZooError(f"{flag} names {path}, as the model does. Give each a path of its own.")
        return Output(path, self._file.command, *self._inputs, force=self._file.force)

    def check(self, model: Model) -> None:
        """Refuse a model that cannot be written in these forms."""
        from zoo.models.native import is_native_folder

        if not self._native_path:
            return
        path, file = self._native_path, self._file
        if is_native_folder(model):
            if path.resolve() in (Path(one).expanduser().resolve() for one in self._inputs if one):
                raise ZooError(f"{path} is an input, which zoo never overwrites. Name another one.")
            writable(path.absolute().parent / "draft")
            if file.path.resolve().parent == path.resolve():
                raise ZooError(f"--out lies in {path}, which --native fills. Name another folder.")
            self._native = folder = OutputFolder(
                path, file.command, *self._inputs, force=file.force
            )
            # Its library would take any weights and settings there for part of the model.
            folder.expect(*(one.name for ending in MODEL_FILES for one in path.glob(ending)))
        else:
            self._native = Output(path, file.command, *self._inputs, force=file.force)

    def write(self, model: Model, *, quiet: bool = False) -> None:
        """Save the model, and say where: on stderr if `quiet`, which keeps stdout for JSON."""
        from zoo.models.file import save
        from zoo.models.native import save_native
        from zoo.models.onnx import save_onnx

        forms = [
            ("Model:", self._file, save),
            ("ONNX: ", self._onnx, save_onnx),
            ("Native weights:", self._native, save_native),
        ]
        for title, output, save_form in forms:
            if output:
                with output.drafting() as draft:
                    save_form(model, draft)
                show = say if quiet or is_stream(output.path) else print
                show(printable(f"{title} {output.path}"))
