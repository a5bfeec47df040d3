import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from zoo import Model
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo_builtin.backbones.cnn5_bn import Cnn5Bn


@pytest.fixture(scope="session")
def split(make_split):
    rng = np.random.default_rng(0)
    labels = {"class": np.arange(40) % 5, "attribute": np.arange(40) % 3}
    return make_split(labels, rng.integers(0, 256, (40, 16, 16, 3), dtype=np.uint8))


@pytest.fixture
def model(split):
    torch.manual_seed(0)
    return Model(Cnn5Bn(), 16, split.classes).eval().requires_grad_(False)


@pytest.fixture
def seen_by(split):
    """The labelled images, with a model as their source."""
    return lambda model: labelled(split, Activations(model))


@pytest.fixture
def stream(seen_by):
    """A method's class logits for the images, met in batches that end at `cuts`."""

    def stream(method, model, cuts=(16, 32, 39), order=slice(None), calibration=None):
        batch, started = seen_by(model).batch[order], method.begin(model, calibration)
        spans = zip((0, *cuts), (*cuts, len(batch)), strict=True)
        return torch.cat([started.predict(batch[start:stop])["class"] for start, stop in spans])

    return stream


COMPILE = """
import importlib, json, sys
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

module, name, types, constants = json.loads(sys.argv[1])
kernel = getattr(importlib.import_module(module), name)
types |= dict.fromkeys(constants, "constexpr")
signature = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
compiled = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
assert compiled.asm["cubin"]
print(compiled.asm["ptx"])
"""


@pytest.fixture
def triton_device():
    """The GPU, or else the CPU, where the top conftest has turned on Triton's interpreter."""
    pytest.importorskip("triton")
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def compile_for_sm_90(tmp_path):
    """Compiles a kernel to machine code, in a process without the interpreter, and gives PTX."""
    pytest.importorskip("triton")

    def compile_(*request):
        environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", COMPILE, json.dumps(request)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return compile_
