import ast

from zoo.identity import LARGE_FILE_BYTES, _tree_digest, identity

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
