import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Event, Thread
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from zoo import Method, Model, Source, Target
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo.engine.preparation import parse_component
from zoo_builtin.backbones.cnn5 import Cnn5
from zoo_builtin.backbones.cnn5_bn import Cnn5Bn
from zoo_builtin.kernels import backends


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


@pytest.fixture(scope="session")
def learned_source(learned, digits):
    data = labelled(digits, Activations(learned))
    return Source(data[:600], data[1200:1400])


@pytest.fixture(scope="session")
def shifted_digits(learned, digits):
    """1,000 digits that `learned` has never met, under the shift of this name."""
    shifts = {
        "clean": lambda x, _: x,
        "faint": lambda x, _: x / 4 + 0.5,
        "inverted": lambda x, _: 1 - x,
        "blurred": lambda x, _: torch.nn.functional.avg_pool2d(x, 3, 1, 1),
        "recoloured": lambda x, _: torch.cat([x[:, :2], 1 - x[:, 2:]], 1),
    }
    new, seen = digits.take(np.arange(1400, 2400)), Activations(learned)
    return lambda name: labelled(new.alter(shifts[name], np.random.default_rng(0)), seen)


@pytest.fixture(scope="session")
def accuracy_of(learned, learned_source, shifted_digits):
    """The accuracy of `learned` under a method, as a recipe writes it, on 800 shifted digits.

    They come in batches of 50, and the last pass counts. A support set has 5 others of each class.
    """

    def accuracy_of(entry, shift, passes=1):
        torch.manual_seed(0)
        options, target = parse_component(Method, entry, ""), shifted_digits(shift)
        spare, stream = target[:200], target[200:]
        shots = np.concatenate([np.flatnonzero(spare.labels["class"] == k)[:5] for k in range(10)])
        method = options.begin(learned, options.calibrate(deepcopy(learned), learned_source))
        method.fit(
            Target(
                support=spare[shots] if options.support == "required" else None,
                stream=stream.batch if options.offline(0) else None,
                validation=spare if options.oracle else None,
            )
        )
        for _ in range(passes):
            logits = torch.cat([method.predict(part)["class"] for part in stream.batch.split(50)])
        return (logits.argmax(1) == stream.labels["class"]).float().mean().item()

    return accuracy_of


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


@pytest.fixture
def plain(split):
    torch.manual_seed(0)
    return Model(Cnn5(), 16, split.classes).eval().requires_grad_(False)


@pytest.fixture(scope="session")
def fitted():
    def fitted(method, model, **target):
        started = method.begin(model)
        started.fit(Target(**target))
        return started

    return fitted


@pytest.fixture(scope="session")
def moved_layers():
    def moved_layers(source, adapted):
        return [
            name
            for name, layer in source.layers.items()
            if any(
                not torch.equal(was, adapted.layers[name].state_dict()[key])
                for key, was in layer.state_dict().items()
            )
        ]

    return moved_layers


@pytest.fixture
def zip_server(photos, own_cache, monkeypatch):
    """Serves the photos' zip on loopback. `missing` bytes are promised but not sent."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", str(len(server.content) + server.missing))
            self.end_headers()
            self.wfile.write(server.content)

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.content = Path(shutil.make_archive("photos", "zip", photos)).read_bytes()
    server.url, server.requests, server.missing = (
        f"http://127.0.0.1:{server.server_port}/a.zip",
        0,
        0,
    )
    Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def long_tailed(make_split):
    """Makes, from a seed, a collection with long-tailed pairs of labels, and gaps among them."""

    def long_tailed(seed):
        rng = np.random.default_rng(seed)
        shape = rng.integers(4, 13), rng.integers(4, 9)
        sizes = rng.geometric(0.1, shape) * (rng.random(shape) < 0.8)
        noun, attribute = np.indices(shape).reshape(2, -1).repeat(sizes.ravel(), 1)
        return make_split({"class": noun, "attribute": attribute})._data

    return long_tailed


@pytest.fixture(scope="session")
def divide():
    def divide(holdout, data, seed):
        """Each part's pairs, after the checks that hold for any holdout."""
        partition = holdout.divide(data, np.random.default_rng(seed))
        parts = partition.train, partition.validation, partition.test
        assert sorted(np.concatenate(parts)) == list(range(len(data)))
        assert len(partition.test) >= 0.2 * len(data) - 1e-9
        assert len(partition.validation) >= 0.1 * (len(data) - len(partition.test)) - 1e-9
        columns = data.labels["class"], data.labels["attribute"]
        return [Counter(zip(*(column[part] for column in columns), strict=True)) for part in parts]

    return divide


@pytest.fixture(scope="session")
def tasks_of():
    def tasks_of(classes, blocks):
        """Groups of classes that share blocks, read from the stream alone."""
        groups = []
        for block in np.unique(blocks):
            members = set(classes[blocks == block])
            touching = [group for group in groups if group & members]
            groups = [group for group in groups if not group & members] + [members.union(*touching)]
        return groups

    return tasks_of


@pytest.fixture
def triton_is_fastest(monkeypatch):
    monkeypatch.setattr(backends, "fastest", lambda x: "triton")
    monkeypatch.setattr(backends, "_triton_failed", Event())


@pytest.fixture
def break_kernel(triton_is_fastest, monkeypatch):
    """Makes the Triton kernel of this name raise an error."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("these tensors need Triton's interpreter, which is off beside a GPU")
    return lambda name, error: monkeypatch.setattr(f"{name}.run", Mock(side_effect=error))


@pytest.fixture
def assert_falls_back(capsys):
    """Checks that an operation gives its reference's results, and names the cause just once."""

    def assert_falls_back(operation, cause):
        for _ in range(2):
            torch.testing.assert_close(operation(), operation("reference"), atol=2e-3, rtol=0)
        (line,) = capsys.readouterr().err.splitlines()
        assert "Triton cannot run" in line and cause in line

    return assert_falls_back
