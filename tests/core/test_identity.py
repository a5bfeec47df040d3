import ast
import shutil
import subprocess
import sys
from pathlib import Path

import zoo
from zoo.core.contracts.component import Component
from zoo.core.identity import (
    LARGE_FILE_BYTES,
    _result_modules,
    _tree_digest,
    code_version,
    identity,
)
from zoo.core.source_code import core_module_defining, core_modules_used

CODE = """
class Scale:
    factor: float = 0

    def show(self, *, width=None):
        return f"{self.factor:>{width}} é", {**vars(self), None: []}
"""


def hashed(code):
    return _tree_digest(ast.parse(code))


def test_codes_hash_is_the_same_in_every_python():
    assert hashed(CODE) == "a099b1d2ddaa8e26d200"


def test_only_what_runs_changes_the_hash():
    documented = CODE.replace("= 0\n", '= 0  # Off.\n    """The factor."""\n')
    assert hashed(f'"""A module."""{documented}') == hashed(CODE)
    edits = [CODE.replace("= 0", f"= {value}") for value in ("0.0", "False", "None", "''", "[]")]
    assert len({hashed(code) for code in (CODE, *edits)}) == 6


def test_a_large_file_stands_for_its_content_even_after_it_is_replaced(tmp_path):
    paths = [tmp_path / name for name in ("first", "same", "other")]
    for path, byte in zip(paths, (b"a", b"a", b"b"), strict=True):
        path.write_bytes(byte * (LARGE_FILE_BYTES + 1))
    first, same, other = map(identity, paths)
    assert first == same != other == identity(paths[2].replace(paths[0]))


def test_the_cores_code_counts_where_it_can_determine_a_result():
    counted = _result_modules()
    assert {core_module_defining("decode"), zoo.Model.__module__} <= counted
    assert not {zoo.serve.__module__, zoo.load.__module__, core_module_defining("main")} & counted
    assert zoo.load.__module__ in core_modules_used(["zoo_builtin.backbones.trained"])


def test_an_edit_of_the_core_changes_the_version_and_a_moved_file_does_not():
    shutil.copytree(Path(zoo.__file__).parent, "zoo", ignore=shutil.ignore_patterns("__pycache__"))

    def version():
        code = "import zoo.core.identity as i; print(i.code_version(i.Component))"
        return subprocess.check_output([sys.executable, "-c", code], text=True).strip()

    old = core_module_defining("run_cell")
    moved = Path(old.replace(".", "/") + ".py").rename("zoo/moved.py")
    used = zoo.Model.__module__
    Path(used.replace(".", "/") + ".py").rename("zoo/also_moved.py")
    for path in Path("zoo").rglob("*.py*"):
        text = path.read_text().replace(f"{used} import", "zoo.also_moved import")
        path.write_text(text.replace(f"{used.removeprefix('zoo')} import", ".also_moved import"))
    assert version() == (here := code_version(Component))
    moved.write_text(moved.read_text() + "\nEDITED = True\n")
    assert version() != here
