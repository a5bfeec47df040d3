"""Export to ONNX."""

import json
import logging
import shutil
from copy import deepcopy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from warnings import catch_warnings

import torch
from torch import Tensor, nn

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError
from zoo.core.files import replacing, writable, write
from zoo.core.progress import note
from zoo.core.registry import DISTRIBUTION
from zoo.models.file import FORMAT, KEY, preprocessing
from zoo.models.foreign.body import traceable

MOST_BYTES_INSIDE = 3 * 2**29
"""Of weights in the graph's own file. A protobuf holds under 2 GiB, the graph included."""


def require_onnx() -> None:
    """Refuse, before any work, if the exporter is not installed."""
    if not find_spec("onnxscript"):
        raise ZooError(f"ONNX export needs an extra: pip install '{DISTRIBUTION}[onnx]'")


class _Outputs(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = deepcopy(model).cpu().float()
        self.model.body = traceable(self.model.body)
        self.model.backbone = replace(model.backbone, precision="float32")
        # The exporter writes modules' names as Python, where `class` is a keyword.
        heads = enumerate(self.model.heads.values())
        self.model.heads = nn.ModuleDict({f"head{place}": head for place, head in heads})

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.model(images).values())


def save_onnx(model: Model, path: str | Path) -> None:
    """Write a graph from `images`, float (N, 3, height, width) in [0, 1], to each head's logits.

    Normalisation is in the graph. The metadata key `zoo` holds the classes and preprocessing.
    Weights too large for one ONNX file go beside it, under its name with `.data` added.
    """
    require_onnx()
    path = writable(path)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Outputs(model).eval(),
            (torch.zeros(2, 3, *model.shape),),
            input_names=["images"],
            output_names=list(model.classes),
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props[KEY] = json.dumps({"format": FORMAT} | preprocessing(model))
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    weights = (value.const_value for value in program.model.graph.initializers.values())
    if sum(tensor.nbytes for tensor in weights if tensor is not None) <= MOST_BYTES_INSIDE:
        write(path, program.model_proto.SerializeToString())
        return
    beside = writable(path.with_name(f"{path.name}.data"))
    with TemporaryDirectory(dir=path.parent) as draft:
        program.save(Path(draft, path.name), external_data=True)
        for final in (beside, path):
            with Path(draft, final.name).open("rb") as written, replacing(final) as file:
                shutil.copyfileobj(written, file)
    note(f"The weights are too large for one ONNX file, and lie beside it in {beside.name}.")
