import ast

from zoo.identity import _tree_digest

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
