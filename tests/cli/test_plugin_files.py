import json
import sys
from pathlib import Path

import pytest

from zoo.core import registry
from zoo.core.identity import code_version
from zoo.core.plugin_files import plugin_files

MINE = '''
from zoo import Holdout, Method, Shift, Training
from zoo_builtin.methods.static import Static

from my_scale import SCALE

class Base(Method):
    pass

class ScaledCNNLogits2(Base):
    """Multiply the logits."""

    factor: float = 1
    """By this."""

    def predict(self, batch):
        return {head: SCALE * self.factor * logits for head, logits in batch.logits.items()}

class _Private(ScaledCNNLogits2):
    pass

class Phase(Training):
    pass

class AsItIs(Shift):
    def apply(self, split, rng):
        return split
'''


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/my_scale.py").write_text("SCALE = 1")
    (tmp_path / "code/my plugin.py").write_text(MINE)
    return tmp_path / "code/my plugin.py"


def test_a_files_components_are_known_for_one_command(zoo, mine, tiny):
    rows = json.loads(zoo("list", "--json", "--plugin", mine, "--plugin", mine).out)
    own = [(row["kind"], row["name"]) for row in rows if row["package"] == "my plugin.py"]
    assert own == [("shift", "as_it_is"), ("method", "scaled_cnn_logits2")]
    assert "By this." in zoo("show", "scaled_cnn_logits2", "--plugin", mine).out
    assert zoo("validate", tiny, "methods=scaled_cnn_logits2", "--plugin", mine).status == 0
    assert zoo("validate", "--plugin", mine).status == 2 and not registry.from_files
    refused = zoo("validate", tiny, "methods=scaled_cnn_logits2")
    assert refused.status == 2 and "--plugin FILE.py" in refused.err


def test_keys_follow_the_code_of_the_file_and_its_neighbours_and_nothing_else(mine, tmp_path):
    def version(path):
        with plugin_files(path):
            return code_version(registry.find("method", "scaled_cnn_logits2").load())

    first = version(mine)
    moved = mine.parent.rename(tmp_path / "elsewhere") / mine.name
    reworded = MINE.replace("Multiply", "Scale").replace("By this", "By it")
    moved.write_text(reworded.replace("    pass", '    """Now documented."""  # Too.'))
    assert version(moved) == first
    moved.write_text(MINE.replace("float = 1", "float = 0"))
    edited = version(moved)
    moved.with_name("my_scale.py").write_text("SCALE = 2")
    assert len({first, edited, version(moved)}) == 3


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("\nimport nowhere_to_be_found", "broken at line 2: ModuleNotFoundError"),
        ("def f(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "defines no subclass"),
        ("import zoo\nclass Tent(zoo.Method): pass", "but shiftzoo already has one"),
        ("import zoo\nclass Mine(zoo.Method): pass", "has no `predict`"),
        (None, "is no Python file"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(zoo, code, words):
    if code:
        Path("bad.py").write_text(code)
    refused = zoo("show", "mine", "--plugin", "bad.py")
    assert refused.status == 2 and words in refused.err and not registry.from_files


def test_two_files_may_not_claim_one_name(zoo, mine):
    mine.with_name("copy.py").write_text(MINE)
    refused = zoo("list", "--plugin", mine, "--plugin", mine.with_name("copy.py"))
    assert refused.status == 2 and "my plugin.py already has one" in refused.err


def test_a_runs_folder_never_imports_the_file(zoo, tiny, mine):
    mine.write_text(MINE + "\nopen('imported', 'a').write('x')")
    given = ["methods=scaled_cnn_logits2", "--out", "out", "--plugin", mine]
    assert zoo("run", tiny, *given).status == zoo("report", "out").status == 0
    assert zoo("run", "out/recipe.yaml", "--out", "out").status == 2
    assert Path("imported").read_text() == "x"
