import json
import os
import subprocess
import sys

import pytest
import torch

COMPILE = """
import importlib, json, sys
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

module, name, types, constants = json.loads(sys.argv[1])
kernel = getattr(importlib.import_module(f"zoo_builtin.kernels.{module}"), name)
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
