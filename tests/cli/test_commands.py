import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from typer.main import get_command

from zoo.bench.recipe.bundled import bundled
from zoo.bench.recipe.schema import options_schema
from zoo.cli.app import app
from zoo.core import document, registry


def test_list_gives_json_and_loads_no_torch():
    code = (
        "import atexit, sys; from zoo.cli import main;"
        "atexit.register(lambda: print({'torch', 'numpy'} & set(sys.modules), file=sys.stderr));"
        "main(['list', '--json'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    rows = json.loads(done.stdout)
    assert done.stderr == "set()\n"
    assert all(list(row) == ["kind", "name", "summary", "package"] for row in rows)
    assert {("method", "tent"), ("recipe", "quickstart")} <= {(r["kind"], r["name"]) for r in rows}


def test_list_takes_a_kind(zoo):
    listed = zoo("list", "Backbones")
    assert "resnet18" in listed.out and "tent" not in listed.out
    assert zoo("list", "metods").status == 2


def test_show_gives_options_defaults_needs_and_citation(zoo):
    shown = zoo("show", "tent").out
    assert all(words in shown for words in ("lr", "0.00025", "Needs: batch", "Wang et al."))
    assert "Did you mean 'tent'?" in zoo("show", "tnet").err


def test_every_built_in_shows_and_describes_its_options(zoo):
    for entry in registry.entries():
        assert zoo("show", entry.name).status == 0
        for option, schema in options_schema(entry.load()).items():
            assert "description" in schema, f"{entry.name}.{option}"


def test_a_copy_is_valid_and_never_overwrites(zoo):
    assert zoo("copy", "quickstart").status == zoo("validate", "quickstart.yaml").status == 0
    Path("quickstart.yaml").write_text("mine")
    assert zoo("copy", "quickstart").status == 2
    assert Path("quickstart.yaml").read_text() == "mine"
    assert zoo("copy", "quickstart", "--force").status == zoo("copy", "quickstart").status == 0
    assert zoo("copy", "quickstart.yaml", "--force").status == 2


def test_the_schema_accepts_bundled_recipes_and_rejects_mistakes(zoo, tiny):
    validator = jsonschema.Draft202012Validator(json.loads(zoo("schema").out))
    validator.check_schema(validator.schema)
    for path in bundled().values():
        validator.validate(document.read(path, document.Mistakes()).plain())
    good = yaml.safe_load(tiny.read_text())
    assert validator.is_valid(good)
    for wrong in ({"methods": ["tnet"]}, {"methods": [{"use": "tent", "rate": 1}]}, {"shots": -1}):
        assert not validator.is_valid(good | wrong)


def test_a_dry_run_lists_cells_and_models_and_needs_no_data(zoo, own_cache):
    listed = zoo("run", "mitstates_continual", "methods=[static, tent]", "--dry-run")
    assert listed.status == 0
    assert "Models to train: 2\n" in listed.out and "Cells: 220\n" in listed.out
    assert not own_cache.exists() and not Path("runs").exists()


def test_a_large_dry_run_fits_a_screen(zoo):
    lines = zoo("run", "mitstates_continual", "--dry-run").out.splitlines()
    assert len(lines) < 30 and max(map(len, lines)) <= 80
    assert "  Holdouts (2): seen_pairs, unseen_pairs" in lines


@pytest.mark.parametrize("command", ["", *get_command(app).commands])
def test_help_shows_no_python(zoo, command):
    page = zoo(*command.split(), "--help").out
    assert "Usage: zoo" in page and not re.search(r"<\w+>|\{[A-Z]|list\[", page)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "quikstart"], "Did you mean 'quickstart'?"),
        (["run", "quickstart", "--device", "cuda:99"], "Choose from:"),
        (["run", "products_continual", "methods=static"], "Set data.root"),
        (["report", "."], "not a run"),
    ],
)
def test_bad_input_exits_with_2(zoo, arguments, words):
    refused = zoo(*arguments)
    assert (refused.status, refused.out) == (2, "") and words in refused.err


def test_text_that_a_pipe_cannot_encode_is_spelled_out(tiny):
    command = [sys.executable, "-m", "zoo", "copy", tiny, "café.yaml"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, env=ascii_only, capture_output=True, check=True)
    assert rb"Wrote caf\xe9.yaml" in done.stdout
