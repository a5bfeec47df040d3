import json

import pytest

from zoo import ZooError
from zoo.core import registry

CONSTANT = '''
from zoo import Method

class Constant(Method):
    """Always [red]answers[/red] the same."""

    def predict(self, batch):
        return {head: 0 * logits for head, logits in batch.logits.items()}
'''


def test_summaries_read_from_source_match_the_classes():
    for entry in registry.entries():
        assert entry.summary() == entry.load().__doc__.partition("\n")[0] != ""


def test_a_plugin_is_listed_and_runs(install, zoo, run):
    install("stranger", CONSTANT, methods={"constant": "Constant"})
    assert "Always [red]answers[/red] the same." in zoo("list", "methods").out
    assert run("methods=constant")["accuracy"][0] < 0.1


def test_two_packages_with_one_name_must_be_told_apart(install):
    install("stranger", CONSTANT, methods={"tent": "Constant"})
    with pytest.raises(ZooError) as error:
        registry.find("method", "tent")
    assert "'shiftzoo:tent'" in str(error.value) and "'stranger:tent'" in str(error.value)
    assert registry.find("method", "stranger:tent").load().__name__ == "Constant"


def test_a_broken_plugin_is_marked_and_harms_nothing_else(install, zoo, tiny):
    install("stranger", "import not_installed_anywhere", methods={"odd": "Odd"})
    rows = {row["name"]: row for row in json.loads(zoo("list", "--json").out)}
    assert "(broken)" in rows["odd"]["summary"]
    assert zoo("validate", tiny).status == zoo("schema").status == 0
    refused = zoo("validate", tiny, "methods=odd")
    assert refused.status == 2 and "stranger is broken" in refused.err


def test_editing_a_plugin_reruns_its_cells(install, run):
    install("stranger", CONSTANT, methods={"constant": "Constant"})
    before = run("methods=[static, constant]").query("head == 'class'")
    install("stranger", CONSTANT.replace("0 * ", ""), methods={"constant": "Constant"})
    after = run("methods=[static, constant]").query("head == 'class'")
    assert before["accuracy"].nunique() == 2 and after["accuracy"].nunique() == 1
