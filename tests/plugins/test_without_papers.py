"""zoo works with the papers' packages taken away. `lint-imports` holds that none imports them."""

from pathlib import Path

import pytest

from zoo.core import registry

PAPERS = ("zoo_semantic_shift", "zoo_unit_surprise")


@pytest.fixture(autouse=True)
def without_papers(monkeypatch):
    kept = tuple(e for e in registry.offered() if not e.point.module.startswith(PAPERS))
    monkeypatch.setattr(registry, "offered", lambda: kept)


def test_the_general_recipes_need_no_paper(zoo):
    assert zoo("new-plugin", "mine", "--kind", "backbone").status == 0
    (demo,) = Path("mine").rglob("*.yaml")
    assert zoo("validate", demo, "backbone=cnn5_bn").status == 0
    for name in ("quickstart", "pacs", "robustness"):
        assert zoo("validate", name).status == 0
    assert zoo("validate", "emnist_surprise").status == 2


@pytest.mark.parametrize("name", ["tent", "atc", "fog"])
def test_the_checks_need_no_paper(zoo, name):
    assert zoo("check", name).status == 0
