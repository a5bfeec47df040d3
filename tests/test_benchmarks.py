"""The benchmarks are too slow to run here, but none may fall behind the code unnoticed."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from zoo.bench.recipe.bundled import locate
from zoo.bench.runner.planning import planned

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.skipif(sys.platform == "win32", reason="some measure memory with `resource`")
@pytest.mark.parametrize("path", sorted(BENCHMARKS.rglob("*.py")), ids=lambda path: path.stem)
def test_a_benchmark_imports_and_finds_its_recipes(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    assert runpy.run_path(str(path))["__doc__"]
    code = path.read_text(encoding="utf-8")
    for name in re.findall(r'locate\("(\w+)"\)', code):
        assert locate(name).is_file()
    for name in re.findall(r'RECIPES / "(.+?)"', code):
        assert (BENCHMARKS / "recipes" / name).is_file()


@pytest.mark.parametrize("path", sorted(BENCHMARKS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_a_benchmarks_recipe_is_valid(path):
    assert planned(path, smoke=False).cells
