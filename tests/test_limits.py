"""Hostile and damaged input."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from zoo import ZooError
from zoo.bench import planner
from zoo.bench.recipe.bundled import locate
from zoo.bench.recipe.load import load
from zoo.bench.runner import run as runner
from zoo.core.files import locked
from zoo_builtin.datasets.folder import Folder

PIECES = st.sampled_from(
    [
        *"{}[]:,&*!|>'\"%-?#\t\n \0\ud7ff",
        "sweep:",
        "use: ",
        "<<: ",
        "*a",
        "&a ",
        "null",
        "1e999",
        "-1",
        "9" * 30,
        ".nan",
        "!!binary ",
        "---\n",
        "name: []",
        "fog",
        "x.png",
    ]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), PIECES), min_size=1, max_size=3)
FUZZ = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])

CAPPED = """
import resource, sys
from zoo.cli import main
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
main(sys.argv[1:])
"""


def edited(text, edits):
    for share, cut, piece in edits:
        place = int(share * len(text))
        text = text[:place] + piece + text[place + cut :]
    return text


@FUZZ
@given(EDITS)
def test_any_edit_of_a_recipe_gives_a_plan_or_our_own_error(edits):
    lines = [line for line in locate("robustness").read_text().splitlines() if "#" not in line]
    Path("fuzzed.yaml").write_text(edited("\n".join(lines), edits), encoding="utf-8")
    with suppress(ZooError):
        assert planner.plan(load(Path("fuzzed.yaml"))).cells


@FUZZ
@given(EDITS)
def test_any_edit_of_a_table_gives_images_or_our_own_error(edits):
    text = "path,class,split\na.png,x,train\nb.png,y,test\n"
    Path("fuzzed.csv").write_text(edited(text, edits), encoding="utf-8")
    with suppress(ZooError):
        assert len(Folder(root=Path("fuzzed.csv")).load())


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_an_archives_bombs_are_refused_under_a_cap_and_it_writes_nothing(tmp_path):
    Image.new("1", (12_000, 12_000)).save("wide.png")
    Path("inner").mkdir()
    with ZipFile("inner/bombs.zip", "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write("wide.png")
        archive.writestr("../escaped.png", b"")
        with archive.open("zeros.png", "w") as file:
            for _ in range(300):
                file.write(bytes(2**20))
    model = Path(__file__).parent / "stored/model-1.safetensors"
    command = [
        sys.executable,
        "-c",
        CAPPED,
        "predict",
        model,
        "bombs.zip",
        "--out",
        "p.csv",
        "--device",
        "cpu",
    ]
    done = subprocess.run(command, cwd="inner", capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and "Warning" not in done.stderr
    assert "120 megapixels" in done.stderr and "256 MiB" in done.stderr
    assert {path.name for path in tmp_path.rglob("*")} == {"wide.png", "inner", "bombs.zip"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_a_recipes_bombs_are_refused_under_a_cap(tiny):
    aliases = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12))
    sweeps = ", ".join(f"option{n}: {{sweep: {list(range(50))}}}" for n in range(8))
    bombs = {
        "256 KiB": "#" * 2**24,
        "50,000 values": f"k0: &k0 x\n{aliases}",
        "32 levels": "data: " + "[" * 100_000,
        "sweep": tiny.read_text().replace("[static]", f"[{{use: static, {sweeps}}}]"),
    }
    for limit, text in bombs.items():
        Path("bomb.yaml").write_text(text)
        command = [sys.executable, "-c", CAPPED, "run", "bomb.yaml"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 2 and limit in done.stderr, done.stderr


@pytest.mark.parametrize(
    "pattern", ["images/*/pixels.u8", "models/*/model.*", "models/*/calib*", "../out/cells/*"]
)
def test_a_flipped_byte_gives_no_wrong_number(run, learns, own_cache, pattern):
    expected = run("methods=[tau_norm]")["accuracy"]
    (path,) = own_cache.glob(pattern)
    whole = path.read_bytes()
    place = len(whole) // 2 if path.suffix == ".npz" else len(whole) - 2
    path.write_bytes(damaged := whole[:place] + bytes([whole[place] ^ 64]) + whole[place + 1 :])
    assert run("methods=[tau_norm]", out="out" if "out" in pattern else "again")["accuracy"].equals(
        expected
    )
    assert path.read_bytes() != damaged


def test_running_out_of_gpu_memory_names_the_option(run, monkeypatch):
    def too_large(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(runner, "run_cell", too_large)
    assert "Lower train.batch_size, batch_size or data.size" in run(status=1)["error"][0]


def test_zoo_cache_shows_and_clears_only_its_own_idle_entries(zoo, run, own_cache):
    run()
    (own_cache / "models/mine").mkdir()
    sizes = {line.split()[0]: float(line.split()[1]) for line in zoo("cache").out.splitlines()[1:]}
    assert sizes["models"] > 1 and sizes["images"] == 0.2 and sizes["downloads"] == 0
    (images,) = own_cache.glob("images/*")
    with locked(images, ""):
        assert "1 entries in use" in zoo("cache", "--clear").out
    assert set(own_cache.glob("*/*")) == {images, own_cache / "models/mine"}
