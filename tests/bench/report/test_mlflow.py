"""Logging to a real MLflow store in a local file."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

STORED = Path(__file__).parents[2] / "stored" / "run-1"


@pytest.fixture(autouse=True)
def stored_run(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    shutil.copytree(STORED, "run")


def test_cells_and_figures_are_logged_once(zoo, tmp_path, charts):
    mlflow, uri = pytest.importorskip("mlflow"), f"sqlite:///{tmp_path}/mlflow.db"
    assert "2 new cells" in zoo("report", "run", "--mlflow", uri).out
    assert "0 new cells" in zoo("report", "run", "--mlflow", uri).out
    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("stored").experiment_id])
    (parent,) = (run.info.run_id for run in runs if not run.data.params)
    cells = [run.data for run in runs if run.data.tags.get("mlflow.parentRunId") == parent]
    logged = {cell.params["method"]: cell.metrics["accuracy/class"] for cell in cells}
    table = pd.read_csv("run/results.csv").query("head == 'class'")
    assert len(runs) == 3 and {cell.params["selection"] for cell in cells} == {"none"}
    assert logged == pytest.approx(dict(zip(table["method"], table["accuracy"], strict=True)))
    figures = {file.path for file in client.list_artifacts(parent, "figures")}
    assert figures and figures == {f"figures/{path.name}" for path in Path("run/figures").iterdir()}

    refused = zoo("report", "run", "--mlflow", "nonsense://store")
    assert refused.status == 2 and "sqlite:///mlflow.db" in refused.err


def test_without_the_extra_it_says_how_to_install_it(zoo, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    refused = zoo("report", "run", "--mlflow", "sqlite:///mlflow.db")
    assert refused.status == 2 and "pip install 'shiftzoo[mlflow]'" in refused.err
