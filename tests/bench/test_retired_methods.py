"""6e8b468 stored this run, whose methods have since lost options or a name, or changed meaning."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from zoo import from_run

STORED = Path(__file__).parents[1] / "stored" / "run-2-retired"


@pytest.fixture(autouse=True)
def stored():
    shutil.copytree(STORED, "run")


def test_its_report_has_the_maps_of_its_methods(zoo, charts):
    assert zoo("report", "run").status == 0
    maps = re.findall(r"<h3>Surprise map[^(]*\((\w+)", Path("run/report.html").read_text())
    assert maps == ["shift_test", "adabn", "adabn"]


def test_its_methods_export_what_they_did(zoo):
    entry = "{use: surprise_plus, source_images: 200, name: auto}"
    today = f"methods=[adabn, {entry}]"
    assert zoo("run", "run/recipe.yaml", today, "shots=2", "--out", "new").status == 0
    for old, new in (("auto", "auto"), ("adabn alpha=0.1", "adabn")):
        torch.testing.assert_close(
            from_run("run", {"method": old, "shots": 2}).state_dict(),
            from_run("new", {"method": new}).state_dict(),
        )
