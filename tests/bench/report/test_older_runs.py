"""Runs of format 1 from before run.json described tuning, labels and resets."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from zoo import ZooError
from zoo.bench.report.results import Results
from zoo.bench.report.tables import by_shift
from zoo.bench.runner.planning import planned
from zoo.bench.runner.resuming import refuse_others
from zoo.bench.store import RunFolder

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture
def old():
    return RunFolder(shutil.copytree(STORED / "run-1-few-shot", Path("old")))


def test_its_figures_stay_and_are_grouped_and_marked_as_a_new_runs(old, zoo):
    before, record = pd.read_csv("old/results.csv"), Path("old/run.json").read_bytes()
    assert zoo("report", "old").status == 0 and Path("old/run.json").read_bytes() == record
    after = pd.read_csv("old/results.csv")
    kept = list(before.drop(columns="oracle"))
    pd.testing.assert_frame_equal(after[kept], before[kept])
    assert set(after.query("oracle")["method"]) == {"tent lr=0.001", "tent lr=0.01"}
    tables = {
        t.title.split(", ", 3)[3]: list(t.rows) for t in by_shift(Results.read([old]), "class")
    }
    settings = ("reset", "continual")
    assert list(tables) == [
        f"{shots}, {own}" for shots in ("no labels", "1 shot") for own in settings
    ]
    assert tables["1 shot, reset"] == ["static", "finetune"]
    assert set(after.query("reads_source")["method"]) == {"bufr"}
    assert "bufr (offline)" in tables["no labels, reset"]


def test_it_reports_without_its_recipe(old, zoo):
    Path("old/recipe.yaml").unlink()
    assert zoo("report", "old").status == 0


def test_its_folder_takes_its_recipe_though_a_method_has_gained_an_option(old):
    plan = planned(old.path / "recipe.yaml", smoke=False)
    stored = {cell["request"] for cell in old.manifest()["cells"] if cell["method"] == "bufr"}
    assert stored.isdisjoint(plan.requests)  # bufr has gained `lr_decay`.
    refuse_others(old, plan)
    with pytest.raises(ZooError, match="does not ask for"):
        refuse_others(old, planned(old.path / "recipe.yaml", ["methods.bufr.lr=9"], smoke=False))


def test_it_exports_and_runs_again(zoo):
    shutil.copytree(STORED / "run-1", "old")
    assert zoo("export", "old", "--out", "model.safetensors").status == 0
    finished = zoo("run", "old/recipe.yaml", "--out", "old", "--device", "cpu")
    assert finished.status == 0 and "Running 2 finished cells again" in finished.err
